"""Rows, and the SQLite table that each row type stands for."""

from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime
from functools import cached_property
from math import isfinite
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    ClassVar,
    Generic,
    Literal,
    NamedTuple,
    TypeVar,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

import msgspec

from sandbox_runtime.protocol.names import unknown

T = TypeVar("T")
Key = str | int

Indexed = Annotated[T, "indexed"]
"""A column that is searched by value."""

Incidental = Annotated[T, "incidental"]
"""A column whose changes never fail a task, such as a last-seen time."""


# Out of the type checker's sight, which would want `frozen` repeated on every subclass.
_INHERITED: dict[str, Any] = {"frozen": True, "forbid_unknown_fields": True}


class Row(msgspec.Struct, **_INHERITED):
    """A table's row. The first field is the key; an `int` key is assigned if left out."""

    incidental: ClassVar[bool] = False
    """Whether changes to this table never fail a task, as with log-in sessions."""


R = TypeVar("R", bound=Row)


class Column(NamedTuple):
    sql_type: str
    store: Callable[[Any], Any] | None = None
    is_json: bool = False
    marks: tuple[object, ...] = ()


def store_time(moment: datetime) -> str:
    """One width and one zone, so that text order is time order."""
    aware = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    return aware.isoformat(timespec="microseconds")


_JSON = Column("TEXT", lambda value: msgspec.json.encode(value).decode(), is_json=True)
_COLUMNS = {
    str: Column("TEXT"),
    int: Column("INTEGER"),
    bool: Column("INTEGER"),
    float: Column("REAL"),
    datetime: Column("TEXT", store_time),
    date: Column("TEXT", date.isoformat),
}


def _column(hint: Any) -> Column:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        inner = _column(arguments[0])
        return inner._replace(marks=inner.marks + arguments[1:])
    if origin is Literal:
        return _column(type(arguments[0]))
    if origin in (Union, UnionType) and len(arguments) == 2 and NoneType in arguments:
        return _column(next(argument for argument in arguments if argument is not NoneType))
    return _COLUMNS.get(hint, _JSON)


class Table(Generic[R]):
    def __init__(self, app: str, row_type: type[R]) -> None:
        self.row_type = row_type
        self.name = f"{app}.{row_type.__name__}"
        self.fields: tuple[str, ...] = row_type.__struct_fields__
        self.key = self.fields[0]

    @cached_property
    def columns(self) -> dict[str, Column]:
        hints = get_type_hints(self.row_type, include_extras=True)
        return {field: _column(hints[field]) for field in self.fields}

    @cached_property
    def assigns_keys(self) -> bool:
        return self.columns[self.key].sql_type == "INTEGER"

    @cached_property
    def _json_fields(self) -> list[str]:
        return [field for field, column in self.columns.items() if column.is_json]

    def marked(self, mark: str) -> set[str]:
        return {field for field, column in self.columns.items() if mark in column.marks}

    def schema(self) -> str:
        key, *rest = (f'"{field}" {column.sql_type}' for field, column in self.columns.items())
        # AUTOINCREMENT never reuses a key, so a diff cannot take a new row for an edited one.
        key += " PRIMARY KEY AUTOINCREMENT" if self.assigns_keys else " PRIMARY KEY NOT NULL"
        indexes = (
            f'CREATE INDEX "{self.name}.{field}" ON "{self.name}" ("{field}");'
            for field in sorted(self.marked("indexed"))
        )
        return f'CREATE TABLE "{self.name}" ({", ".join([key, *rest])});{"".join(indexes)}'

    def column(self, field: str) -> Column:
        if field not in self.columns:
            raise TypeError(unknown(f"column of {self.name}", field, self.fields))
        return self.columns[field]

    def store(self, field: str, value: Any) -> Any:
        convert = self.column(field).store
        return convert(value) if convert and value is not None else value

    def validated(self, fields: dict[str, Any]) -> R:
        """Refuses a row that could not be read back, which would stop the grader."""
        row = msgspec.convert(fields, self.row_type)
        if any(isinstance(value, float) and not isfinite(value) for value in fields.values()):
            raise OverflowError
        if self._json_fields:
            self.load([self.store(field, getattr(row, field)) for field in self.fields])
        return row

    def load(self, values: Sequence[Any]) -> R:
        fields = dict(zip(self.fields, values, strict=True))
        for field in self._json_fields:
            if fields[field] is not None:
                fields[field] = msgspec.json.decode(fields[field])
        return msgspec.convert(fields, self.row_type, strict=False)
