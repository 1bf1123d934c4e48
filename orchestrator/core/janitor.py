"""Work that nobody asks for: leases, hand-overs, and what dead controllers left behind."""

import logging
import threading
from time import monotonic

from orchestrator.core.claims import Claims
from orchestrator.core.owner import Owner
from orchestrator.core.pool import Pool
from orchestrator.core.sandbox import Sandbox
from orchestrator.core.workers import Workers
from orchestrator.engines.discovery import Engines
from orchestrator.home import Home
from orchestrator.models import Collected
from orchestrator.store.store import Store

TICK_SECONDS = 0.05
LOOK_SECONDS = 1
log = logging.getLogger(__name__)


class Janitor:
    def __init__(
        self,
        home: Home,
        store: Store,
        engines: Engines,
        claims: Claims,
        pool: Pool,
        owner: Owner,
        workers: Workers,
    ) -> None:
        self._home, self._store, self._engines, self._claims = home, store, engines, claims
        self._pool, self._owner, self._workers = pool, owner, workers
        self._stop = threading.Event()
        self._thread = threading.Thread(
            target=self._patrol, name="orchestrator-janitor", daemon=True
        )
        self._thread.start()

    def collect(self) -> Collected:
        """Stores the ends of ended episodes, then removes what belongs to no episode or owner."""
        engine = self._engines.default
        running = self._store.running_for_any_tenant()
        concluded = [record.id for record in running if self._owner.settle(record).result]
        # A folder is locked before its container is made, so list the containers first.
        containers = engine.containers(self._home.id)
        names = containers.keys() | self._claims.names()
        # Checked before each lock so as to disturb no owner, and under it so as to be sure.
        removed = []
        for name in sorted(names - self._in_use()):
            if claim := self._claims.take(name):
                if name in self._in_use():
                    claim.release()
                else:
                    Sandbox(engine, claim, containers.get(name)).destroy()
                    removed += [containers[name]] if name in containers else []
        return Collected(concluded, removed)

    def close(self) -> None:
        self._stop.set()
        self._thread.join()

    def _in_use(self) -> set[str]:
        running = self._store.running_for_any_tenant()
        return {record.placement.sandbox for record in running if record.placement}

    def _patrol(self) -> None:
        next_look = 0.0
        while not self._stop.wait(TICK_SECONDS):
            try:
                self._pool.tend()
                if wanted := self._claims.asked_for():
                    self._owner.hand_over(wanted)
                if monotonic() > next_look:
                    next_look = monotonic() + LOOK_SECONDS
                    for live in list(self._owner.live.values()):
                        if not live.turn.locked() and (box := live.sandbox) and box.has_hung_up():
                            self._workers.run(self._owner.settle, live.record)
            except Exception:
                log.exception("The janitor's round failed.")
                self._stop.wait(LOOK_SECONDS)
