import ctypes
import os
import time
from datetime import date, datetime, timedelta
from typing import Any

from sandbox_runtime.authoring import App, Conflict, Context, Incidental, Row

CODE_CANARY = "canary-in-code-7c1e55"

lab = App("lab", "A box of items.")
annex = App("annex", "A second app.")


@lab.table
class Item(Row):
    id: int
    name: str
    size: float = 0
    due: date | None = None
    extra: dict[str, Any] | None = None
    seen_at: Incidental[datetime | None] = None


@lab.table
class Secret(Row):
    name: str
    value: str


@lab.table
class Login(Row):
    incidental = True
    token: str


@lab.api("GET /items")
def items(ctx: Context, ids: list[int] | None = None) -> list[Item]:
    """List the items."""
    return [item for item in ctx.db.find(Item) if ids is None or item.id in ids]


@lab.api
def add(
    ctx: Context, name: str, size: float = 0, due: date | None = None, extra: Any = None
) -> Item:
    """Add an item."""
    return ctx.db.add(Item, name=name, size=size, due=due, extra=extra)


@lab.api("PATCH /items/{item_id}")
def rename(ctx: Context, item_id: int, name: str) -> Item:
    return ctx.db.update(ctx.db.get(Item, item_id), name=name)


@lab.api("DELETE /items/{item_id}")
def remove(ctx: Context, item_id: int) -> None:
    ctx.db.remove(ctx.db.get(Item, item_id))


@lab.api
def grow(ctx: Context, item_id: int, factor: float) -> Item:
    item = ctx.db.get(Item, item_id)
    return ctx.db.update(item, size=item.size * factor - item.size * factor)


@lab.api
def look(ctx: Context, item_id: int) -> Item:
    return ctx.db.update(ctx.db.get(Item, item_id), seen_at=ctx.now)


@lab.api
def log_in(ctx: Context) -> str:
    return ctx.db.add(Login, token=ctx.random.randbytes(8).hex()).token


@lab.api
def wait(ctx: Context, hours: int) -> datetime:
    ctx.advance(timedelta(hours=hours))
    return ctx.now


@lab.api
def add_then_refuse(ctx: Context) -> None:
    ctx.db.add(Item, name="never")
    raise Conflict("Refused after a write.")


@lab.api
def add_then_break(ctx: Context) -> None:
    ctx.db.add(Item, name="never")
    raise RuntimeError(CODE_CANARY)


@lab.api
def add_then_spin(ctx: Context, in_sql: bool = False) -> None:
    ctx.db.add(Item, name="never")
    endless = (
        "(WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n)"
    )
    while not in_sql:
        pass
    ctx.db.find(Item).where(endless).count()


@lab.api
def add_large(ctx: Context, megabytes: int) -> None:
    ctx.db.add(Item, name="x" * (megabytes << 20))


@lab.api
def hog(ctx: Context) -> None:
    """One allocation, which nothing can interrupt."""
    b"x" * (8 << 30)


@lab.api
def segfault(ctx: Context) -> None:
    ctypes.string_at(0)


@lab.api
def add_unrepeatable(ctx: Context) -> Item:
    return ctx.db.add(Item, name=str(time.time_ns()))


remembered: list[str] = []


@lab.api
def remember(ctx: Context, text: str) -> list[Any]:
    """Keeps state outside the database, as a careless app might."""
    remembered.append(text)
    with open(f"/tmp/app-{text}", "w") as file:
        file.write(text)
    return [remembered, sorted(name for name in os.listdir("/tmp") if name.startswith("app-"))]


@lab.api
def ping(ctx: Context) -> str:
    return "lab"


@annex.api
def ping(ctx: Context) -> str:  # noqa: F811 - two apps with one API name
    return "annex"
