"""A running episode, as the process that owns it holds it."""

import threading
from dataclasses import dataclass, field

from orchestrator.core.blueprints import Blueprint
from orchestrator.core.sandbox import Sandbox
from orchestrator.store.store import Progress, Record
from sandbox_runtime.protocol.frames import replay_allowance

SLACK_SECONDS = 120


@dataclass
class Live:
    """Only the thread that holds `turn` may use the sandbox. `blueprint` is set if it is reused."""

    record: Record
    sandbox: Sandbox | None = None
    blueprint: Blueprint | None = None
    progress: Progress = field(default_factory=Progress)
    turn: threading.Lock = field(default_factory=threading.Lock)
    queue: list[None] = field(default_factory=list)
    wanted_elsewhere: bool = False
    closing: bool = False

    @property
    def patience(self) -> float:
        """The supervisor keeps the real deadlines. Past this one, it has stopped keeping them."""
        replays = 2 * replay_allowance(self.progress.seconds)
        return self.record.origin.limits.step_seconds + replays + SLACK_SECONDS
