"""The seam between the app server and whatever holds an episode's state."""

from typing import Any, Protocol

from sandbox_runtime.protocol.records import Diff, Evaluation


class World(Protocol):
    """State must depend on the task, the seed and the calls that changed it, and nothing else."""

    instruction: str
    solution: str

    @property
    def now(self) -> float:
        """The simulated time. It moves only in a call that changes something."""

    def call(self, action: str, arguments: dict[str, Any]) -> tuple[bytes, bool]:
        """Returns the JSON result and whether anything changed. If it raises, nothing did."""

    def snapshot(self) -> tuple[Any, int]:
        """Returns the state, and the bytes that it holds beyond the snapshot before it."""

    def restore(self, snapshot: Any) -> None: ...

    def diff(self) -> Diff: ...

    def grade(self, calls: list[str]) -> Evaluation: ...
