"""Owning running episodes: one process at a time, and in it one thread at a time."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

import tenacity

from orchestrator.core import launcher
from orchestrator.core.capacity import Capacity
from orchestrator.core.claims import Claim, Claims
from orchestrator.core.endings import Endings, ended
from orchestrator.core.faults import SandboxFault, StreamEnded
from orchestrator.core.live import Live
from orchestrator.core.pool import Pool
from orchestrator.core.sandbox import Sandbox
from orchestrator.core.wire import Refusal
from orchestrator.engines.discovery import Engines
from orchestrator.errors import EngineUnavailable, EpisodeBusy, StorageFailed
from orchestrator.models import Result
from orchestrator.store.store import Record, Store
from sandbox_runtime.protocol import frames

T = TypeVar("T")
MAX_QUEUED = 64
CLAIM_POLL_SECONDS = 0.005
HAND_OVER_SECONDS = 5
RECONNECT_ATTEMPTS = 14


class Owner:
    def __init__(
        self,
        store: Store,
        engines: Engines,
        claims: Claims,
        capacity: Capacity,
        pool: Pool,
        endings: Endings,
    ) -> None:
        self._store, self._engines, self._claims = store, engines, claims
        self._capacity, self._pool, self._endings = capacity, pool, endings
        self.live: dict[str, Live] = {}

    def record(self, tenant: str, episode: str) -> Record:
        live = self.live.get(episode)
        return (
            live.record
            if live and live.record.tenant == tenant
            else self._store.get(tenant, episode)
        )

    @contextmanager
    def holding(self, record: Record) -> Iterator[Live]:
        """Waits for the episode's turn, attaches if need be, and raises if the episode is over."""
        with self._turn(record) as live:
            unattached = not live.sandbox and not live.record.result
            if unattached and self._take(live, self._wait_for_claim(live.record)):
                with self._watching(live):
                    self._connect(live)
            if live.record.result:
                raise ended(live.record)
            yield live

    def ask(
        self,
        live: Live,
        request: frames.Request,
        expected: type[T],
        receipt: frames.Receipt | None = None,
    ) -> T:
        """With a receipt, the reply is in the store before it is returned."""
        assert live.sandbox
        with self._watching(live, frames.RequestFrame(0, 0, request, receipt)):
            try:
                reply = live.sandbox.wire.ask(request, expected, live.patience, receipt)
            except StreamEnded:
                missed = self._connect(live)
                if missed and missed.receipt == receipt and isinstance(missed.event, expected):
                    return missed.event
                if live.record.result:
                    raise ended(live.record) from None
                reply = live.sandbox.wire.ask(request, expected, live.patience, receipt)
            if receipt and isinstance(reply, frames.Event):
                live.file(self._store, frames.Filed(receipt, reply))
            return reply
        raise ended(live.record)

    def submit(self, live: Live) -> None:
        assert live.sandbox
        self.ask(live, frames.Submit(), frames.Done)
        with self._watching(live):
            if not self._endings.graded(live, launcher.collect(live.sandbox)):
                live.blueprint = None  # whoever cancelled it is removing the container

    def cancel(self, record: Record) -> None:
        """Does not wait for a step in flight, here or in another process."""
        live = self.live.get(record.id)
        record = live.record if live else record
        if record.result or not self._store.end(record, Result("cancelled", record.origin.limits)):
            self.settle(record)
            return
        if live and live.sandbox and live.turn.acquire(blocking=False):
            try:
                attached = live.sandbox is not None
                self._let_go(live)
            finally:
                live.turn.release()
            if attached:
                return
        if not (live and (sandbox := live.sandbox) and sandbox.hang_up()):
            self._remove_unowned(record)

    def settle(self, record: Record) -> Record:
        """Ends an episode whose container has ended with nobody there. Never waits."""
        if record.result and record.id not in self.live:
            return record
        with (
            suppress(EpisodeBusy, EngineUnavailable),
            self._turn(record, wait=False) as live,
        ):
            assert record.placement
            live.record.result = live.record.result or record.result
            if live.record.result:
                live.blueprint = None  # another process ended it, and is removing the container
            elif live.sandbox and live.sandbox.has_hung_up():
                with self._watching(live):
                    self._connect(live)
            elif not live.sandbox and (claim := self._claims.take(record.placement.sandbox)):
                if self._take(live, claim):
                    with self._watching(live):
                        self._notice_end(live)
                self._let_go(live)
            record = record if record.result else live.record
        return record

    def hand_over(self, sandboxes: list[str]) -> None:
        """Lets go of those that other processes ask for: now, or after the step in flight."""
        for live in list(self.live.values()):
            if (sandbox := live.sandbox) and sandbox.claim.name in sandboxes:
                live.wanted_elsewhere = True
                with suppress(EpisodeBusy), self._turn(live.record, wait=False):
                    pass

    def close(self) -> None:
        """Leaves the episodes running, for the next controller."""
        for live in list(self.live.values()):
            live.closing = True
            if sandbox := live.sandbox:
                sandbox.hang_up()
            with live.turn:
                self._let_go(live)

    @contextmanager
    def _turn(self, record: Record, *, wait: bool = True) -> Iterator[Live]:
        while True:
            live = self.live.get(record.id) or self.live.setdefault(record.id, Live(record))
            if len(live.queue) >= MAX_QUEUED:
                raise EpisodeBusy(f"{MAX_QUEUED} requests already wait for episode {record.id}.")
            live.queue.append(None)
            try:
                if not live.turn.acquire(blocking=wait):
                    raise EpisodeBusy(f"Episode {record.id} is taking a step.")
            finally:
                live.queue.pop()
            if self.live.get(record.id) is live:
                break
            live.turn.release()
            record = live.record
        try:
            yield live
        finally:
            try:
                if live.record.result or live.wanted_elsewhere or not live.sandbox:
                    self._let_go(live)
            finally:
                live.turn.release()

    @contextmanager
    def _watching(self, live: Live, pending: frames.RequestFrame | None = None) -> Iterator[None]:
        """Turns a fault into the episode's end. After any other surprise, attach anew."""
        sandbox = live.sandbox
        assert sandbox
        try:
            try:
                yield
            except EngineUnavailable as error:
                raise SandboxFault("engine", str(error)) from None
            except StorageFailed as error:
                raise SandboxFault("disk", str(error)) from None
        except SandboxFault as fault:
            live.blueprint = None
            try:
                self._endings.faulted(live, sandbox.with_logs(fault), pending)
            finally:
                self._let_go(live)
        except Refusal:
            raise
        except BaseException:
            live.blueprint = None
            self._let_go(live)
            raise

    def _wait_for_claim(self, record: Record) -> Claim:
        assert record.placement
        name = record.placement.sandbox
        deadline = time.monotonic() + record.origin.limits.step_seconds + HAND_OVER_SECONDS
        try:
            while not (claim := self._claims.take(name)):
                self._store.refresh(record)
                if record.result:
                    raise ended(record)
                if time.monotonic() > deadline:
                    raise EpisodeBusy(f"Another process does not let go of episode {record.id}.")
                self._claims.ask_for(name)
                time.sleep(CLAIM_POLL_SECONDS)
        finally:
            self._claims.withdraw(name)
        return claim

    def _take(self, live: Live, claim: Claim) -> bool:
        """Returns false if the episode turns out to have ended."""
        record = live.record
        assert record.placement
        try:
            self._store.refresh(record)
            if not record.result:
                engine = self._engines.at(record.placement.engine, record.placement.url)
                engine.state(record.placement.container)  # a dead engine must change nothing
                live.progress = self._store.progress(record)
                live.sandbox = Sandbox(engine, claim, record.placement.container)
                self._capacity.occupy()
        finally:
            if not live.sandbox:
                claim.release()
        return live.sandbox is not None

    def _connect(self, live: Live) -> frames.Filed | None:
        """Attaches, and files and returns a reply that the last owner may have missed."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type((StreamEnded, EngineUnavailable)),
            wait=tenacity.wait_exponential(0.02, max=0.5),
            stop=tenacity.stop_after_attempt(RECONNECT_ATTEMPTS),  # one may wait out a whole step
            reraise=True,
        )
        return retrying(self._connect_once, live)

    def _connect_once(self, live: Live) -> frames.Filed | None:
        sandbox = live.sandbox
        assert sandbox
        if live.closing:
            raise EpisodeBusy(f"The controller is closing. Episode {live.record.id} lives on.")
        self._store.refresh(live.record)
        if live.record.result or self._notice_end(live):
            live.blueprint = None
            return None
        welcome = sandbox.reattach(self._store.next_epoch(live.record), live.patience)
        if welcome.finished:
            self._endings.graded(live, launcher.collect(sandbox))
        elif welcome.unacknowledged:
            live.file(self._store, welcome.unacknowledged)
        return welcome.unacknowledged

    def _notice_end(self, live: Live) -> bool:
        assert live.sandbox
        death = live.sandbox.cause_of_death()
        if verdict := live.sandbox.claim.outputs.verdict():
            self._endings.graded(live, verdict)
        elif death:
            raise death
        return verdict is not None

    def _let_go(self, live: Live) -> None:
        sandbox, live.sandbox = live.sandbox, None
        if sandbox and not live.record.result:
            sandbox.release()
            self._capacity.release()
            if live.wanted_elsewhere:
                time.sleep(4 * CLAIM_POLL_SECONDS)  # or a busy owner would take it straight back
        elif sandbox and live.blueprint:
            self._pool.recycle(sandbox, live.blueprint)
            self._capacity.release()
        elif sandbox:
            self._pool.retire(sandbox, then=self._capacity.release)
        if self.live.get(live.record.id) is live:
            del self.live[live.record.id]

    def _remove_unowned(self, record: Record) -> None:
        place = record.placement
        assert place
        with suppress(EngineUnavailable):  # then it is left for gc
            self._engines.at(place.engine, place.url).remove(place.container)
            if claim := self._claims.take(place.sandbox):
                claim.discard()
