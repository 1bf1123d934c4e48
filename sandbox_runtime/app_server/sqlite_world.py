"""A `World` of apps written with the authoring API, kept in SQLite."""

from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, NamedTuple

import apsw
import msgspec

from sandbox_runtime.app_server import grading
from sandbox_runtime.app_server.environment import Environment
from sandbox_runtime.app_server.interrupt import interruptibly
from sandbox_runtime.app_server.pages import PAGE_BYTES, Overlay, Pages
from sandbox_runtime.authoring import Conflict, Context, Database, Invalid, Outcome, Task
from sandbox_runtime.authoring.tables import Key
from sandbox_runtime.authoring.tasks import Change
from sandbox_runtime.protocol.records import MEGABYTE, Diff, Evaluation, RowChange

MAX_RESULT_BYTES = 4 * MEGABYTE
MAX_DIFF_BYTES = 16 * MEGABYTE
WRITE_DURATION = timedelta(seconds=1)
_encode = msgspec.json.Encoder().encode


def generate(environment: Environment, data_seed: int) -> bytes:
    """The base data for a data seed, as the bytes of a SQLite file."""
    connection = apsw.Connection(":memory:")
    connection.pragma("page_size", PAGE_BYTES)
    for table in environment.tables.values():
        connection.execute(table.schema())
    db = Database(connection, environment.tables)
    context = Context(db, environment.now, f"data:{data_seed}")
    with connection:
        environment.generate(context)
        connection.execute("CREATE TABLE origin (data_seed TEXT, now TEXT)")
        connection.execute("INSERT INTO origin VALUES (?, ?)", (data_seed, context.now.isoformat()))
    return connection.serialize("main")


class _Snapshot(NamedTuple):
    pages: Pages
    touched: frozenset[tuple[str, Key]]
    now: datetime
    writes: int


class SqliteWorld:
    """Opened once in the template; each episode's fork of it then calls `start`."""

    def __init__(self, environment: Environment, path: str) -> None:
        self._environment = environment
        self._overlay = Overlay(path)
        self._open({})
        self._data_seed, now = self._connection.execute("SELECT * FROM origin").get
        self._now = datetime.fromisoformat(now)

    def start(self, scenario: str, seed: int) -> None:
        self._seed = f"{self._data_seed}:{scenario}:{seed}"
        context = Context(self._db, self._now, self._seed)
        with self._connection:
            self._task: Task = self._environment.scenarios[scenario].generate(context)
        grading.verify(self._task)
        self.instruction, self.solution = self._task.instruction, self._task.solution
        self._now, self._writes = context.now, 0
        self._start_pages = self._snapshot_pages = dict(self._pages)
        self._watch(frozenset())

    @property
    def now(self) -> float:
        return self._now.timestamp()

    def call(self, action: str, arguments: dict[str, Any]) -> tuple[bytes, bool]:
        connection = self._connection
        # Reads and refusals draw on no shared state, so a replay may leave them out.
        context = Context(self._db, self._now, f"{self._seed}:{self._writes}")
        changes_before = connection.total_changes()
        connection.execute("BEGIN")
        try:
            function = self._environment.apis[action].function
            result = _encode(interruptibly(function, context, **arguments))
            if len(result) > MAX_RESULT_BYTES:
                raise Invalid("The result is too large. Ask for less at a time.")
            connection.execute("COMMIT")
        except apsw.FullError:
            raise Conflict("The app's storage is full.") from None
        except OverflowError:
            raise Invalid("A number or date is out of range.") from None
        finally:
            if connection.in_transaction:
                connection.execute("ROLLBACK")
        changed = connection.total_changes() != changes_before or context.now != self._now
        if changed:
            self._now = context.now + WRITE_DURATION
            self._writes += 1
        return result, changed

    def snapshot(self) -> tuple[_Snapshot, int]:
        pages, previous = dict(self._pages), self._snapshot_pages
        self._snapshot_pages = pages
        written = sum(page is not previous.get(number) for number, page in pages.items())
        snapshot = _Snapshot(pages, self._touched(), self._now, self._writes)
        entries = len(pages) + len(snapshot.touched)
        return snapshot, written * PAGE_BYTES + entries * 100

    def restore(self, snapshot: _Snapshot) -> None:
        # A new connection is the one sure way to drop all that SQLite has cached.
        self._session.close()
        self._connection.close()
        self._open(dict(snapshot.pages))
        self._watch(snapshot.touched)
        self._snapshot_pages, self._now, self._writes = (
            snapshot.pages,
            snapshot.now,
            snapshot.writes,
        )

    def diff(self) -> Diff:
        diff = Diff()
        size = 0
        for table, key, before, after in self._changes():
            row = RowChange(
                table.name, key, msgspec.to_builtins(before), msgspec.to_builtins(after)
            )
            size += len(_encode(row))
            if size > MAX_DIFF_BYTES:
                return msgspec.structs.replace(diff, truncated=True)
            kind = diff.added if before is None else diff.removed if after is None else diff.changed
            kind.append(row)
        return diff

    def grade(self, calls: list[str]) -> Evaluation:
        self._connection.pragma("query_only", True)
        try:
            outcome = Outcome(self._before, self._db, self._changes(), calls)
            return grading.grade(self._task, outcome)
        finally:
            self._connection.pragma("query_only", False)

    @cached_property
    def _before(self) -> Database:
        connection = self._overlay.connect(self._start_pages)
        connection.pragma("query_only", True)
        return Database(connection, self._environment.tables)

    def _open(self, pages: Pages) -> None:
        self._pages = pages
        self._connection = self._overlay.connect(pages)
        self._db = Database(self._connection, self._environment.tables)

    def _watch(self, touched: frozenset[tuple[str, Key]]) -> None:
        self._touched_earlier = touched
        self._session = apsw.Session(self._connection, "main")
        self._session.attach()

    def _touched(self) -> frozenset[tuple[str, Key]]:
        entries: Any = apsw.Changeset.iter(self._session.changeset())
        return self._touched_earlier | {(row.name, (row.old or row.new)[0]) for row in entries}

    def _changes(self) -> list[Change[Any]]:
        tables = {table.name: table for table in self._environment.tables.values()}
        changes = []
        for name, key in sorted(self._touched()):
            table = tables[name]
            before = self._before.lookup(table.row_type, key)
            after = self._db.lookup(table.row_type, key)
            if before != after:
                changes.append(Change(table, key, before, after))
        return changes
