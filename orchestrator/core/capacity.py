"""How many episodes may be alive, and who is next when that many are."""

import math
import threading
from collections import deque
from time import monotonic

from orchestrator.errors import AtCapacity

MAX_WAITING = 1_000


class Capacity:
    """Tenants take turns at a free slot, and each tenant's starts go in the order they came."""

    def __init__(self, slots: int, patience: float) -> None:
        self._slots = self._free = slots
        self._patience = patience
        self._queues: dict[str, deque[threading.Event]] = {}
        self._lock = threading.Lock()
        self._last_release = monotonic()
        self._seconds_between_releases = 1.0

    def acquire(self, tenant: str) -> None:
        turn = threading.Event()
        with self._lock:
            if self._free > 0:
                self._free -= 1
                return
            if self._waiting() >= MAX_WAITING:
                raise self._refusal()
            self._queues.setdefault(tenant, deque()).append(turn)
        try:
            turn.wait(self._patience)
        except BaseException:
            if not self._leave(tenant, turn):
                self.release()
            raise
        if self._leave(tenant, turn):
            with self._lock:
                raise self._refusal()

    def occupy(self) -> None:
        """Counts an episode that already runs, whether or not there is room."""
        with self._lock:
            self._free -= 1

    def release(self) -> None:
        with self._lock:
            gap, self._last_release = monotonic() - self._last_release, monotonic()
            self._seconds_between_releases += (gap - self._seconds_between_releases) / 8
            if self._free < 0 or not self._queues:
                self._free += 1
                return
            tenant = next(iter(self._queues))
            queue = self._queues.pop(tenant)
            queue.popleft().set()
            if queue:
                self._queues[tenant] = queue

    def _leave(self, tenant: str, turn: threading.Event) -> bool:
        """Returns false if the turn has come, and with it a slot."""
        with self._lock:
            if turn.is_set():
                return False
            self._queues[tenant].remove(turn)
            if not self._queues[tenant]:
                del self._queues[tenant]
            return True

    def _waiting(self) -> int:
        return sum(map(len, self._queues.values()))

    def _refusal(self) -> AtCapacity:
        wait = min(60, max(1, math.ceil((self._waiting() + 1) * self._seconds_between_releases)))
        return AtCapacity(
            f"All {self._slots} episode slots are taken. Try again in {wait} s, end some episodes, "
            "or raise ORCHESTRATOR_MAX_EPISODES.",
            retry_after=wait,
        )
