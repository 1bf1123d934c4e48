"""How many episodes may be alive, and who is next when that many are."""

import math
import threading
from collections import deque
from time import monotonic

from orchestrator.errors import AtCapacity, InvalidInput

MAX_WAITING = 1_000


class _Ticket(threading.Event):
    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count


class Capacity:
    """Tenants take turns at free slots, and each tenant's starts go in the order they came."""

    def __init__(self, slots: int, patience: float) -> None:
        self._slots = self._free = slots
        self._patience = patience
        self._queues: dict[str, deque[_Ticket]] = {}
        self._lock = threading.Lock()
        self._last_release = monotonic()
        self._seconds_between_releases = 1.0

    def acquire(self, tenant: str, count: int = 1) -> None:
        """Takes `count` slots at once, or none, so that two forks cannot starve each other."""
        if count > self._slots:
            raise InvalidInput(f"{count} episodes can never fit: `max_episodes` is {self._slots}.")
        ticket = _Ticket(count)
        with self._lock:
            if self._waiting() >= MAX_WAITING:
                raise self._refusal()
            self._queues.setdefault(tenant, deque()).append(ticket)
            self._serve()
        try:
            ticket.wait(self._patience)
        except BaseException:
            if not self._leave(tenant, ticket):
                self.release(count)
            raise
        if self._leave(tenant, ticket):
            with self._lock:
                raise self._refusal()

    def occupy(self) -> None:
        """Counts an episode that already runs, whether or not there is room."""
        with self._lock:
            self._free -= 1

    def release(self, count: int = 1) -> None:
        with self._lock:
            gap, self._last_release = monotonic() - self._last_release, monotonic()
            self._seconds_between_releases += (gap - self._seconds_between_releases) / 8
            self._free += count
            self._serve()

    def _serve(self) -> None:
        while self._queues:
            tenant, queue = next(iter(self._queues.items()))
            if queue[0].count > self._free:
                return
            self._free -= queue[0].count
            queue.popleft().set()
            del self._queues[tenant]
            if queue:
                self._queues[tenant] = queue

    def _leave(self, tenant: str, ticket: _Ticket) -> bool:
        """Returns false if the turn has come, and with it the slots."""
        with self._lock:
            if ticket.is_set():
                return False
            self._queues[tenant].remove(ticket)
            if not self._queues[tenant]:
                del self._queues[tenant]
            self._serve()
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
