"""Scenarios, the tasks that they generate, and what a check sees."""

import textwrap
from collections.abc import Callable, Iterable
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from sandbox_runtime.authoring.apps import describe
from sandbox_runtime.authoring.context import Context
from sandbox_runtime.authoring.database import Database
from sandbox_runtime.authoring.tables import Key, R, Row, Table
from sandbox_runtime.protocol.names import unknown


class Change(NamedTuple, Generic[R]):
    table: Table[R]
    key: Key
    before: R | None
    after: R | None


class Outcome:
    """The state before and after the agent's work, and the APIs that it called with success."""

    def __init__(
        self, before: Database, after: Database, changes: list[Change[Any]], calls: list[str]
    ) -> None:
        self.before = before
        self.after = after
        self.changes = changes
        self.calls = calls

    def added(self, row_type: type[R], /, **fields: Any) -> list[R]:
        rows = (change.after for change in self.changes if change.before is None)
        return [row for row in rows if isinstance(row, row_type) and _has_values(row, fields)]

    def removed(self, row_type: type[R], /, **fields: Any) -> list[R]:
        rows = (change.before for change in self.changes if change.after is None)
        return [row for row in rows if isinstance(row, row_type) and _has_values(row, fields)]


def _has_values(row: Row, fields: dict[str, Any]) -> bool:
    return all(getattr(row, field) == value for field, value in fields.items())


class Addition(NamedTuple):
    row_type: type[Row]
    values: dict[str, Any]
    at_most: int | None

    def fits(self, row: Row) -> bool:
        return isinstance(row, self.row_type) and _has_values(row, self.values)


C = TypeVar("C", bound=Callable[[Outcome], None])


class Task:
    """An instruction, a reference solution, checks, and the changes that the task allows."""

    def __init__(self, instruction: str, *, solution: str) -> None:
        self.instruction = instruction
        self.solution = textwrap.dedent(solution).strip() + "\n"
        self.checks: list[tuple[str, Callable[[Outcome], None]]] = []
        self.additions: list[Addition] = []
        self.edits: dict[tuple[type[Row], Key], set[str]] = {}
        self.removals: set[tuple[type[Row], Key]] = set()

    def check(self, requirement: str) -> Callable[[C], C]:
        """Adds a check. It is written with `assert`, and fails if it raises anything."""

        def add(function: C) -> C:
            self.checks.append((requirement, function))
            return function

        return add

    def may_add(self, row_type: type[Row], /, *, at_most: int | None = None, **values: Any) -> None:
        """Allows new rows that have these values. Saying so twice allows no more."""
        _require_fields(row_type, values)
        if (addition := Addition(row_type, values, at_most)) not in self.additions:
            self.additions.append(addition)

    def may_change(self, row: Row, /, *fields: str) -> None:
        """Allows these fields of this row to change."""
        _require_fields(type(row), fields)
        self.edits.setdefault(_identify(row), set()).update(fields)

    def may_remove(self, row: Row, /) -> None:
        self.removals.add(_identify(row))


def _identify(row: Row) -> tuple[type[Row], Key]:
    return type(row), getattr(row, row.__struct_fields__[0])


def _require_fields(row_type: type[Row], fields: Iterable[str]) -> None:
    for field in fields:
        if field not in (known := row_type.__struct_fields__):
            raise TypeError(unknown(f"field of {row_type.__name__}", field, known))


class Scenario:
    def __init__(self, generate: Callable[[Context], Task], difficulty: int) -> None:
        self.generate = generate
        self.name = generate.__name__.replace("_", "-")
        self.description = describe(generate)
        self.difficulty = difficulty


def scenario(*, difficulty: Literal[1, 2, 3]) -> Callable[[Callable[[Context], Task]], Scenario]:
    """Makes a function a task generator, named like the function with hyphens."""
    return lambda generate: Scenario(generate, difficulty)
