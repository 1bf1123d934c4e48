"""Opens the database at the current revision, and turns its failures into ours."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, cast

import sqlalchemy as sql
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import DBAPIError

from orchestrator.errors import StorageFailed
from orchestrator.home import Home
from orchestrator.store import schema
from sandbox_runtime.protocol.records import MEGABYTE

RESERVE_BYTES = 4 * MEGABYTE
BUSY_SECONDS = 30


class Database:
    def __init__(self, home: Home) -> None:
        folder = home.folder("store")
        self._path = folder / "store.sqlite"
        self._reserve = folder / "reserve"
        url = sql.URL.create("sqlite", database=str(self._path))
        self._engine = sql.create_engine(
            url, connect_args={"timeout": BUSY_SECONDS}, max_overflow=-1
        )
        sql.event.listen(self._engine, "connect", _configure)
        # SQLite's writers wait by sleeping. Taking turns at one connection is far quicker.
        self._turn = threading.Lock()
        with self._translating(), home.lock("store"):
            self._writer = self._engine.connect()
            self._driver = cast("sqlite3.Connection", self._writer.connection.driver_connection)
            self._driver.isolation_level = None  # a lone statement commits by itself
            sql.event.listen(
                self._writer, "begin", lambda _: self._driver.execute("BEGIN IMMEDIATE")
            )
            self._migrate()
        self.keep_reserve()

    @contextmanager
    def reading(self) -> Iterator[sql.Connection]:
        with self._translating(), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sql.Connection]:
        with self._turn:
            try:
                with self._writer.begin():
                    yield self._writer
            except (DBAPIError, sqlite3.Error) as error:
                raise self._failure(error) from None

    def insert(self, table: sql.Table, row: dict[str, Any]) -> None:
        """One whole row, straight through the driver. Every step waits for this."""
        with self._turn:
            try:
                self._driver.execute(_insert_statement(table), row)
            except sqlite3.Error as error:
                raise self._failure(error) from None

    def keep_reserve(self) -> None:
        """Holds back some disk, so that a full disk can still be recorded as the cause."""
        if not self._reserve.exists():
            try:
                self._reserve.write_bytes(bytes(RESERVE_BYTES))
            except OSError:
                self.spend_reserve()

    def spend_reserve(self) -> None:
        self._reserve.unlink(missing_ok=True)

    def close(self) -> None:
        with self._turn:
            self._writer.close()
            self._engine.dispose()

    def _migrate(self) -> None:
        connection, revision = self._writer, None
        with suppress(DBAPIError), self._engine.connect() as reader:
            revision = reader.scalar(sql.text("SELECT version_num FROM alembic_version"))
        if revision == schema.REVISION:
            return
        from alembic import command, config, util  # a quarter of a second, so only when needed

        settings = config.Config(attributes={"connection": connection})
        folder = str(Path(__file__).with_name("migrations"))
        settings.set_main_option("script_location", folder.replace("%", "%%"))
        try:
            with connection.begin():
                command.upgrade(settings, "head")
        except util.CommandError:
            message = f"{self._path} was written by a newer release. Upgrade sandbox-orchestrator."
            raise StorageFailed(message) from None

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except (DBAPIError, sqlite3.Error) as error:
            raise self._failure(error) from None

    def _failure(self, error: Exception) -> StorageFailed:
        return StorageFailed(f"The store {self._path} failed: {getattr(error, 'orig', error)}.")


@cache
def _insert_statement(table: sql.Table) -> str:
    return str(table.insert().compile(dialect=sqlite.dialect(paramstyle="named")))


def _configure(connection: Any, _: object) -> None:
    # A commit reaches the operating system before it returns, so it outlives this process.
    connection.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL")
