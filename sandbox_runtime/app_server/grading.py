"""Runs a task's checks, and fails whatever change the task did not allow."""

import linecache
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

from sandbox_runtime.app_server.interrupt import interruptibly
from sandbox_runtime.authoring import Database, Outcome, Task
from sandbox_runtime.authoring.tasks import Allowance, Change, has_values
from sandbox_runtime.protocol.records import Check, Evaluation

NOTHING_ELSE = "nothing else changed"
MAX_MESSAGE_CHARACTERS = 2_000
MAX_STRAYS_NAMED = 10


def verify(task: Task, db: Database) -> None:
    """Finds an author's mistakes at the start, before they can be taken for the agent's."""
    if not isinstance(task, Task):
        raise TypeError("A scenario must return a Task.")
    if not task.checks:
        raise ValueError("The task has no checks, so it could never fail.")
    for allowance in task.allowances:
        for field in (*allowance.values, *allowance.fields):
            db.table(allowance.row_type).column(field)


def grade(task: Task, outcome: Outcome) -> Evaluation:
    strays = _strays(task.allowances, outcome.changes)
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
        verdict = interruptibly(function, outcome)
        return Check(requirement, verdict is None or bool(verdict))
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


def _strays(allowances: list[Allowance], changes: list[Change[Any]]) -> list[str]:
    by_kind: dict[tuple[str, type], list[tuple[int, Allowance]]] = defaultdict(list)
    for number, allowance in enumerate(allowances):
        by_kind[allowance.kind, allowance.row_type].append((number, allowance))
    used: Counter[int] = Counter()

    def matching(kind: str, row: Any) -> list[tuple[int, Allowance]]:
        return [
            (number, allowance)
            for number, allowance in by_kind[kind, type(row)]
            if has_values(row, allowance.values) and used[number] != allowance.at_most
        ]

    strays = []
    for table, key, before, after in changes:
        if table.row_type.incidental:
            continue
        if before is None:
            if found := matching("add", after):
                used[found[0][0]] += 1
            else:
                strays.append(f"added {table.name} {key}")
        elif after is None:
            if not matching("remove", before):
                strays.append(f"removed {table.name} {key}")
        else:
            allowed = table.marked("incidental").union(
                *(allowance.fields for _, allowance in matching("change", before))
            )
            differing = (f for f in table.fields if getattr(before, f) != getattr(after, f))
            if fields := [field for field in differing if field not in allowed]:
                strays.append(f"changed {', '.join(fields)} of {table.name} {key}")
    return strays
