"""What APIs, data generators and scenarios work with."""

from datetime import datetime, timedelta
from functools import cached_property
from random import Random

from sandbox_runtime.authoring.database import Database


class Context:
    """The database, the simulated clock and seeded randomness. Use no other, or replays differ."""

    def __init__(self, db: Database, now: datetime, seed: str) -> None:
        self.db = db
        self.now = now
        self._seed = seed

    @cached_property
    def random(self) -> Random:
        return Random(self._seed)

    def advance(self, duration: timedelta) -> None:
        """Moves the simulated clock."""
        self.now += duration
