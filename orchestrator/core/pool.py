"""Containers that are ready, or getting ready, for an episode."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from time import monotonic

from orchestrator.core.blueprints import Blueprint, Blueprints, destroyed_on_failure, prepare
from orchestrator.core.sandbox import Sandbox
from orchestrator.core.workers import Workers
from orchestrator.settings import CPUS
from sandbox_runtime.protocol import frames

PING_SECONDS = frames.UNCLAIMED_LEASE_SECONDS / 4
DECAY_SECONDS = 60


@dataclass
class _Shelf:
    stock: list[Future[Sandbox]] = field(default_factory=list)
    wanted: int = 0
    never_needed: int = 0  # the lowest stock since `period_start`
    period_start: float = field(default_factory=monotonic)


class Pool:
    """A start that has to wait keeps one more warm. Each minute, half of the unneeded ones go."""

    def __init__(self, blueprints: Blueprints, warm: int, reusable: int) -> None:
        self._blueprints = blueprints
        self._warm, self._reusable = warm, reusable
        self._shelves: dict[Blueprint, _Shelf] = {}  # least recently used first
        self._lock = threading.RLock()
        self._next_ping = 0.0
        self._closed = False
        # More launches at once than this only make each of them slower.
        self._launchers = Workers(2 * CPUS, "orchestrator-launch")
        self._removers = Workers(2 * CPUS, "orchestrator-remove")
        self._keepers = Workers(8 * CPUS, "orchestrator-keep")

    def take(self, blueprint: Blueprint, *, fresh: bool = False) -> Sandbox:
        with self._lock:
            shelf = self._shelves[blueprint] = self._shelves.pop(blueprint, _Shelf())
            if shelf.stock and not fresh:
                coming = next(filter(Future.done, shelf.stock), shelf.stock[0])
                shelf.stock.remove(coming)
            else:
                coming = self._launchers.run(self._blueprints.launch, blueprint)
            shelf.never_needed = min(shelf.never_needed, len(shelf.stock))
            if not coming.done() and not blueprint.reuse:
                shelf.wanted = min(shelf.wanted + 1, self._warm)
        try:
            return coming.result()
        except BaseException:
            self._scrap(coming)
            raise

    def retire(self, sandbox: Sandbox, then: Callable[[], None]) -> None:
        self._removers.run(sandbox.destroy).add_done_callback(lambda _: then())

    def recycle(self, sandbox: Sandbox, blueprint: Blueprint) -> None:
        """Wipes a container for the next episode. Any doubt destroys it instead."""

        def wipe() -> Sandbox:
            with destroyed_on_failure(sandbox):
                prepare(sandbox, blueprint)
            return sandbox

        with self._lock:
            if self._closed:
                self._removers.run(sandbox.destroy)
                return
            self._shelves.setdefault(blueprint, _Shelf()).stock.append(self._keepers.run(wipe))
            used = [shelf for key, shelf in self._shelves.items() if key.reuse and shelf.stock]
            if sum(len(shelf.stock) for shelf in used) > self._reusable:
                self._scrap(used[0].stock.pop(0))

    def tend(self) -> None:
        """Restocks here, not in `take`, so that no launch competes with the start it follows."""
        with self._lock:
            if monotonic() > self._next_ping:
                self._next_ping = monotonic() + PING_SECONDS
                for blueprint in list(self._shelves):
                    self._review(blueprint)
            for blueprint, shelf in self._shelves.items():
                while len(shelf.stock) < shelf.wanted and self._make_room(shelf):
                    shelf.stock.append(self._launchers.run(self._blueprints.launch, blueprint))

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for shelf in self._shelves.values():
                self._shrink(shelf, 0)
        for workers in (self._launchers, self._keepers, self._removers):
            workers.shutdown()

    def _review(self, blueprint: Blueprint) -> None:
        shelf, stock = self._shelves[blueprint], []
        for item in shelf.stock:
            if not item.done():
                stock.append(item)
            elif not item.exception():
                stock.append(self._keepers.run(_ping, item.result()))
            else:  # or a broken engine would be asked again for ever
                shelf.wanted = max(0, shelf.wanted - 1)
        shelf.stock = stock
        if monotonic() - shelf.period_start > DECAY_SECONDS:
            if surplus := (shelf.never_needed + 1) // 2:
                self._shrink(shelf, max(0, len(stock) - surplus))
            shelf.never_needed, shelf.period_start = len(shelf.stock), monotonic()
            if not shelf.stock and not shelf.wanted:
                del self._shelves[blueprint]

    def _make_room(self, needy: _Shelf) -> bool:
        warm = [shelf for blueprint, shelf in self._shelves.items() if not blueprint.reuse]
        if sum(len(shelf.stock) for shelf in warm) < self._warm:
            return True
        # Only from a fuller shelf, or two kinds of start would keep evicting each other.
        fuller = next((shelf for shelf in warm if len(shelf.stock) > len(needy.stock) + 1), None)
        if fuller:
            self._shrink(fuller, len(fuller.stock) - 1)
        return fuller is not None

    def _shrink(self, shelf: _Shelf, size: int) -> None:
        shelf.wanted = min(shelf.wanted, size)
        while len(shelf.stock) > size:
            self._scrap(shelf.stock.pop())

    def _scrap(self, item: Future[Sandbox]) -> None:
        def destroy(done: Future[Sandbox]) -> None:
            if not done.cancelled() and not done.exception():
                self._removers.run(done.result().destroy)

        item.add_done_callback(destroy)


def _ping(sandbox: Sandbox) -> Sandbox:
    with destroyed_on_failure(sandbox):
        sandbox.wire.ask(frames.Ping(), frames.Done, frames.UNCLAIMED_LEASE_SECONDS)
    return sandbox
