"""Reads and writes episodes. Whatever finds an episode asks for its tenant."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import msgspec
import sqlalchemy as sql

from orchestrator.errors import NotFound, StorageFailed
from orchestrator.models import Origin, Result, Status
from orchestrator.store.database import Database
from orchestrator.store.schema import episodes, events
from sandbox_runtime.protocol import frames
from sandbox_runtime.protocol.records import Diff

PAGE_EVENTS = 32


class Placement(msgspec.Struct, frozen=True):
    engine: str
    url: str
    sandbox: str
    container: str
    first_epoch: int
    reuse: bool


@dataclass
class Record:
    tenant: str
    origin: Origin
    placement: Placement | None
    result: Result | None = None
    ended_at: datetime | None = None
    key: str | None = None
    fingerprint: str | None = None

    @property
    def id(self) -> str:
        return self.origin.id

    @property
    def status(self) -> Status:
        return self.result.status if self.result else "running"


@dataclass
class Progress:
    """How far an episode's trace has come, over all its branches."""

    position: int = 0
    step: int = 0
    seconds: float = 0
    keys: set[str] = field(default_factory=set)

    def add(self, position: int, step: int | None, seconds: float | None, key: str | None) -> None:
        self.position = max(self.position, position)
        self.step = max(self.step, step or 0)
        self.seconds += seconds or 0
        if key:
            self.keys.add(key)


_SUMMARY = sql.select(*(column for column in episodes.c if column.name != "diff"))
_BY_ID = _SUMMARY.where(
    episodes.c.id == sql.bindparam("id"), episodes.c.tenant == sql.bindparam("tenant")
)
_BY_KEY = sql.select(events.c.fingerprint, events.c.body).where(
    events.c.episode == sql.bindparam("episode"), events.c.key == sql.bindparam("key")
)
_END = episodes.update().where(
    episodes.c.id == sql.bindparam("episode"), episodes.c.status == "running"
)
_ADD_EPISODE, _ADD_EVENT = episodes.insert(), events.insert()
_encode = msgspec.json.Encoder().encode
decode_event = msgspec.json.Decoder(frames.Event).decode


class Store:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, records: Sequence[Record], inherited: Sequence[frames.Step] = ()) -> None:
        """Adds new episodes, all or none, each with the steps that it inherits."""
        self._database.keep_reserve()
        with self._database.writing() as connection:
            for record in records:
                connection.execute(_ADD_EPISODE, _episode_row(record))
                if inherited:
                    rows = [_event_row(record, frames.Receipt(s.number), s) for s in inherited]
                    connection.execute(_ADD_EVENT, rows)

    def get(self, tenant: str, episode: str) -> Record:
        with self._database.reading() as connection:
            found = (
                episode.isascii()
                and connection.execute(_BY_ID, {"id": episode, "tenant": tenant}).first()
            )
        if not found:
            raise NotFound(f"There is no episode {episode[:100]!r}.")
        return _record(found)

    def started_with(self, tenant: str, keys: list[str]) -> list[Record]:
        query = _SUMMARY.where(episodes.c.tenant == tenant, episodes.c.key.in_(keys))
        return sorted(self._select(query), key=lambda record: keys.index(record.key or ""))

    def page(self, tenant: str, status: str | None, limit: int, before: str | None) -> list[Record]:
        query = _SUMMARY.where(episodes.c.tenant == tenant)
        if status:
            query = query.where(episodes.c.status == status)
        if before:
            query = query.where(episodes.c.id < self.get(tenant, before).id)
        return self._select(query.order_by(episodes.c.id.desc()).limit(limit))

    def running_for_any_tenant(self) -> list[Record]:
        return self._select(_SUMMARY.where(episodes.c.status == "running"))

    def next_epoch(self, record: Record) -> int:
        raised = (
            episodes.update().where(episodes.c.id == record.id).values(epoch=episodes.c.epoch + 1)
        )
        with self._database.writing() as connection:
            return int(connection.execute(raised.returning(episodes.c.epoch)).scalar_one())

    def end(self, record: Record, result: Result, diff: Diff | None = None) -> bool:
        """The first end stands. Either way, `record` then says how the episode ended."""
        now = datetime.now(UTC)
        row = {"status": result.status, "result": _text(result), "diff": _text(diff)}
        row |= {"episode": record.id, "ended_at": now.isoformat()}
        try:
            first = self._end(row)
        except StorageFailed:
            self._database.spend_reserve()
            first = self._end(row)
        if first:
            record.result, record.ended_at = result, now
        else:
            self.refresh(record)
        return first

    def refresh(self, record: Record) -> None:
        stored = self.get(record.tenant, record.id)
        record.result, record.ended_at = stored.result, stored.ended_at

    def diff(self, record: Record) -> Diff | None:
        with self._database.reading() as connection:
            text = connection.scalar(sql.select(episodes.c.diff).where(episodes.c.id == record.id))
        return msgspec.json.decode(text, type=Diff) if text else None

    def file(self, record: Record, filed: frames.Filed, progress: Progress) -> None:
        row = _event_row(record, filed.receipt, filed.event)
        self._database.insert(events, row)
        progress.add(row["position"], row["step"], row["seconds"], row["key"])

    def filed_with(self, record: Record, key: str) -> tuple[str, frames.Event] | None:
        """The fingerprint of the request that carried this key, and the event it gave."""
        with self._database.reading() as connection:
            found = connection.execute(_BY_KEY, {"episode": record.id, "key": key}).first()
        return (found.fingerprint, decode_event(found.body)) if found else None

    def filed_at(self, record: Record, position: int) -> frames.Event | None:
        query = sql.select(events.c.body).where(
            events.c.episode == record.id, events.c.position == position
        )
        with self._database.reading() as connection:
            body = connection.scalar(query)
        return decode_event(body) if body else None

    def progress(self, record: Record) -> Progress:
        query = sql.select(events.c.position, events.c.step, events.c.seconds, events.c.key)
        progress = Progress()
        with self._database.reading() as connection:
            for row in connection.execute(query.where(events.c.episode == record.id)):
                progress.add(*row)
        return progress

    def events(self, record: Record) -> Iterator[str]:
        """The events as JSON, a page at a time, so that a slow reader holds no transaction."""
        after = 0
        while True:
            query = sql.select(events.c.position, events.c.body).order_by(events.c.position)
            query = query.where(events.c.episode == record.id, events.c.position > after)
            with self._database.reading() as connection:
                page = connection.execute(query.limit(PAGE_EVENTS)).all()
            yield from (row.body for row in page)
            if len(page) < PAGE_EVENTS:
                return
            after = page[-1].position

    def close(self) -> None:
        self._database.close()

    def _end(self, row: dict[str, Any]) -> bool:
        with self._database.writing() as connection:
            return bool(connection.execute(_END, row).rowcount)

    def _select(self, query: sql.Select[Any]) -> list[Record]:
        with self._database.reading() as connection:
            return [_record(row) for row in connection.execute(query)]


def _text(value: object) -> str | None:
    return None if value is None else _encode(value).decode()


def _episode_row(record: Record) -> dict[str, Any]:
    return {
        "id": record.id,
        "tenant": record.tenant,
        "status": record.status,
        "key": record.key,
        "fingerprint": record.fingerprint,
        "epoch": record.placement.first_epoch if record.placement else 0,
        "origin": _text(record.origin),
        "placement": _text(record.placement),
        "result": _text(record.result),
        "ended_at": record.ended_at and record.ended_at.isoformat(),
    }


def _event_row(record: Record, receipt: frames.Receipt, event: frames.Event) -> dict[str, Any]:
    step = event if isinstance(event, frames.Step) else None
    return {
        "episode": record.id,
        "position": receipt.position,
        "tenant": record.tenant,
        "step": step and step.number,
        "seconds": step and step.seconds,
        "key": receipt.key,
        "fingerprint": receipt.fingerprint,
        "body": _text(event),
    }


def _record(row: Any) -> Record:
    decode = msgspec.json.decode
    return Record(
        row.tenant,
        decode(row.origin, type=Origin),
        row.placement and decode(row.placement, type=Placement),
        row.result and decode(row.result, type=Result),
        row.ended_at and datetime.fromisoformat(row.ended_at),
        row.key,
        row.fingerprint,
    )
