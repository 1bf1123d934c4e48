"""A running episode, as the process that owns it holds it."""

import threading
from dataclasses import dataclass, field

from orchestrator.core.blueprints import Blueprint
from orchestrator.core.faults import SandboxFault
from orchestrator.core.sandbox import Sandbox
from orchestrator.store.store import Progress, Record, Store
from sandbox_runtime.protocol import frames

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
        replays = 2 * frames.replay_allowance(self.progress.seconds)
        return self.record.origin.limits.step_seconds + replays + SLACK_SECONDS

    def file(self, store: Store, filed: frames.Filed) -> None:
        """Adds an event from the container to the trace, unless it is there already."""
        if filed.receipt.position != self.progress.position + 1:
            return
        event, last = filed.event, self.progress.step
        if isinstance(event, frames.Step):
            is_whole = event.code is not None or len(event.calls) == 1
            fits = is_whole and 0 <= event.parent < event.number == last + 1
        else:
            fits = 0 <= event.step <= last
        if not fits:
            raise SandboxFault("protocol", "The container sent an event that fits no trace.")
        store.file(self.record, filed, self.progress)
