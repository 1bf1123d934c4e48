"""Runs a task's checks, and fails whatever change the task did not allow."""

import linecache
from collections.abc import Callable
from typing import Any

from sandbox_runtime.app_server.interrupt import interruptibly
from sandbox_runtime.authoring import Outcome, Task
from sandbox_runtime.authoring.tasks import Addition, Change
from sandbox_runtime.protocol.records import Check, Evaluation

NOTHING_ELSE = "nothing else changed"
MAX_MESSAGE_CHARACTERS = 2_000
MAX_STRAYS_NAMED = 10


def verify(task: Task) -> None:
    """Finds an author's mistakes at the start, before they can be taken for the agent's."""
    if not isinstance(task, Task):
        raise TypeError("A scenario must return a Task.")
    if not task.checks:
        raise ValueError("The task has no checks, so it could never fail.")


def grade(task: Task, outcome: Outcome) -> Evaluation:
    strays = _strays(task, outcome.changes)
    checks = [_run(requirement, function, outcome) for requirement, function in task.checks]
    # Leaving things alone earns nothing, so an agent that does nothing scores 0.
    score = sum(check.passed for check in checks) / (len(checks) + bool(strays))
    named = "; ".join(strays[:MAX_STRAYS_NAMED])[:MAX_MESSAGE_CHARACTERS]
    if len(strays) > MAX_STRAYS_NAMED:
        named += f"; and {len(strays) - MAX_STRAYS_NAMED} more"
    checks.append(Check(NOTHING_ELSE, not strays, named))
    return Evaluation(all(check.passed for check in checks), score, checks)


def _run(requirement: str, function: Callable[[Outcome], object], outcome: Outcome) -> Check:
    try:
        # `return row.due` would pass on None, so it must not pass on a date either.
        if interruptibly(function, outcome) is None:
            return Check(requirement, True)
        message = "A check must use `assert`, and return nothing."
    except AssertionError as error:
        message = str(error) or _failed_line(error)
    except BaseException as error:
        message = f"{type(error).__name__}: {error}"
    return Check(requirement, False, message[:MAX_MESSAGE_CHARACTERS])


def _failed_line(error: AssertionError) -> str:
    place: Any = error.__traceback__
    while place.tb_next:
        place = place.tb_next
    return linecache.getline(place.tb_frame.f_code.co_filename, place.tb_lineno).strip()


def _strays(task: Task, changes: list[Change[Any]]) -> list[str]:
    additions, strays = _Additions(task.additions), []
    for table, key, before, after in changes:
        if table.row_type.incidental:
            continue
        if before is None:
            if not additions.admit(after, set()):
                strays.append(f"added {table.name} {key}")
        elif after is None:
            if (table.row_type, key) not in task.removals:
                strays.append(f"removed {table.name} {key}")
        else:
            allowed = table.marked("incidental") | task.edits.get((table.row_type, key), set())
            differing = (f for f in table.fields if getattr(before, f) != getattr(after, f))
            if fields := [field for field in differing if field not in allowed]:
                strays.append(f"changed {', '.join(fields)} of {table.name} {key}")
    return strays


class _Additions:
    """Matches new rows to allowances, so that the order in which they were added plays no part."""

    def __init__(self, allowances: list[Addition]) -> None:
        self._allowances = allowances
        self._admitted: list[list[Any]] = [[] for _ in allowances]

    def admit(self, row: Any, tried: set[int]) -> bool:
        fitting = [n for n, one in enumerate(self._allowances) if n not in tried and one.fits(row)]
        for number in fitting:
            if len(self._admitted[number]) != self._allowances[number].at_most:
                self._admitted[number].append(row)
                return True
        tried.update(fitting)
        for number in fitting:  # all are full: see whether an earlier row fits elsewhere
            for place, earlier in enumerate(self._admitted[number]):
                if self.admit(earlier, tried):
                    self._admitted[number][place] = row
                    return True
        return False
