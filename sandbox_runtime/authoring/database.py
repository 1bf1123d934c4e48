"""Reading and writing rows."""

from collections.abc import Iterable, Iterator
from datetime import date, datetime
from typing import Any, Generic

import apsw
from msgspec.json import encode
from msgspec.structs import asdict, replace

from sandbox_runtime.authoring.errors import Conflict, NotFound
from sandbox_runtime.authoring.tables import Key, R, Row, Table, store_time


class Query(Generic[R]):
    """Rows that match. Each method returns a new query; ties are ordered by key."""

    def __init__(
        self,
        connection: apsw.Connection,
        table: Table[R],
        condition: str = "1",
        values: tuple[Any, ...] = (),
        order: str = "",
    ) -> None:
        self._connection, self._table = connection, table
        self._condition, self._values, self._order = condition, values, order

    def where(self, sql: str, *values: Any) -> "Query[R]":
        """Adds a condition. Anything that an agent sent belongs in `values`, behind a `?`."""
        bound = self._values + tuple(map(_bindable, values))
        condition = f"{self._condition} AND ({sql})"
        return Query(self._connection, self._table, condition, bound, self._order)

    def equal(self, **fields: Any) -> "Query[R]":
        query = self
        for field, value in fields.items():
            query = query.where(f'"{field}" IS ?', self._table.store(field, value))
        return query

    def search(self, text: str, *fields: str) -> "Query[R]":
        """Keeps rows that have every word of `text` in one of `fields`, in any ASCII case."""
        words = text.split()
        if not words:
            return self
        haystack = " || ' ' || ".join(f"coalesce({self._quoted(field)}, '')" for field in fields)
        missing = (
            f"SELECT 1 FROM json_each(?) AS w WHERE NOT instr(lower({haystack}), lower(w.atom))"
        )
        return self.where(f"NOT EXISTS ({missing})", encode(words).decode())

    def order_by(self, *fields: str) -> "Query[R]":
        """A leading minus sorts downwards: `order_by("-created_at")`."""
        order = "".join(
            f"{self._quoted(field.removeprefix('-'))} {'DESC' if field[0] == '-' else 'ASC'}, "
            for field in fields
        )
        return Query(self._connection, self._table, self._condition, self._values, order)

    def all(self, *, limit: int = -1, offset: int = 0) -> list[R]:
        tail = f'ORDER BY {self._order}"{self._table.key}" LIMIT ? OFFSET ?'
        return [self._table.load(values) for values in self._select("*", tail, limit, offset)]

    def first(self) -> R | None:
        return next(iter(self.all(limit=1)), None)

    def count(self) -> int:
        return int(self._select("count(*)", "").get)

    def __iter__(self) -> Iterator[R]:
        return iter(self.all())

    def _quoted(self, field: str) -> str:
        self._table.column(field)
        return f'"{self._table.name}"."{field}"'

    def _select(self, what: str, tail: str, *values: int) -> apsw.Cursor:
        sql = f'SELECT {what} FROM "{self._table.name}" WHERE {self._condition} {tail}'
        return self._connection.execute(sql, self._values + values)


def _bindable(value: Any) -> Any:
    if isinstance(value, datetime):
        return store_time(value)
    return value.isoformat() if isinstance(value, date) else value


class Database:
    """Every table of an environment. Writes are validated against the row's types."""

    def __init__(self, connection: apsw.Connection, tables: dict[type[Row], Table[Any]]) -> None:
        self._connection = connection
        self._tables = tables

    def table(self, row_type: type[R]) -> Table[R]:
        if row_type not in self._tables:
            raise TypeError(f"{row_type.__name__} is not a table. Mark it with @<app>.table.")
        return self._tables[row_type]

    def lookup(self, row_type: type[R], key: Key) -> R | None:
        table = self.table(row_type)
        sql = f'SELECT * FROM "{table.name}" WHERE "{table.key}" = ?'
        found = self._connection.execute(sql, (key,)).fetchall()
        return table.load(found[0]) if found else None

    def get(self, row_type: type[R], key: Key) -> R:
        """The row with this key, or a refusal that says there is none."""
        row = self.lookup(row_type, key)
        if row is None:
            raise NotFound(f"{row_type.__name__} {key!r} does not exist.")
        return row

    def find(self, row_type: type[R], /, **fields: Any) -> Query[R]:
        return Query(self._connection, self.table(row_type)).equal(**fields)

    def exists(self, row_type: type[R], /, **fields: Any) -> bool:
        return self.find(row_type, **fields).first() is not None

    def add(self, row_type: type[R], /, **fields: Any) -> R:
        table = self.table(row_type)
        assign_key = table.assigns_keys and table.key not in fields
        row = table.validated({table.key: 0, **fields} if assign_key else fields)
        values = _stored(table, row, table.fields)
        if assign_key:
            values[0] = None
        sql = f'INSERT INTO "{table.name}" VALUES ({", ".join("?" * len(values))})'
        try:
            self._connection.execute(sql, values)
        except apsw.ConstraintError:
            raise Conflict(f"{row_type.__name__} {values[0]!r} already exists.") from None
        if assign_key:
            return replace(row, **{table.key: self._connection.last_insert_rowid()})
        return row

    def update(self, row: R, /, **fields: Any) -> R:
        """Sets `fields` alone, and returns the row as it now is."""
        table = self.table(type(row))
        if table.key in fields:
            raise TypeError(f"The key of {table.name} cannot change.")
        key = getattr(row, table.key)
        updated = table.validated(asdict(self.get(type(row), key)) | fields)
        if fields:
            settings = ", ".join(f'"{field}" = ?' for field in fields)
            sql = f'UPDATE "{table.name}" SET {settings} WHERE "{table.key}" = ?'
            self._connection.execute(sql, [*_stored(table, updated, fields), key])
        return updated

    def remove(self, row: Row) -> None:
        table = self.table(type(row))
        sql = f'DELETE FROM "{table.name}" WHERE "{table.key}" = ?'
        self._connection.execute(sql, (getattr(row, table.key),))


def _stored(table: Table[R], row: R, fields: Iterable[str]) -> list[Any]:
    return [table.store(field, getattr(row, field)) for field in fields]
