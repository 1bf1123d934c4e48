"""One episode, as its owner sees it."""

import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import msgspec

from orchestrator import operations as ops
from orchestrator.errors import DivergenceWarning, OrchestratorError
from orchestrator.models import Checkpoint, EpisodeInfo, Replayed, Restored, Result, Status, Step
from orchestrator.sdk import export
from orchestrator.sdk.session import Session
from sandbox_runtime.protocol.records import AppDoc, Diff, Evaluation


class Identity:
    """What is known of an episode without asking."""

    def __init__(self, info: EpisodeInfo) -> None:
        self.id = info.id
        self.instruction = info.instruction
        self.container_id = info.container_id
        self.agent_token = info.agent_token
        self.as_opened = info

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} {self.id}: {self.as_opened.environment} {self.as_opened.task}>"
        )


class Episode(Identity):
    """Leaving its `with` block cancels it, unless it was submitted."""

    def __init__(self, session: Session, info: EpisodeInfo) -> None:
        super().__init__(info)
        self._session = session
        self._ended = info.status != "running"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if not self._ended:
            with suppress(*([OrchestratorError] if kind else [])):  # the first error matters more
                self.cancel()

    def execute(
        self,
        code: str,
        *,
        timeout: float | None = None,
        expected_step: int | None = None,
        idempotency_key: str | None = None,
    ) -> Step:
        """Runs Python in the kernel. What the code does wrong is in `error`, and is not raised."""
        fields = {"code": code, "timeout": timeout, "expected_step": expected_step}
        return self._session.do(ops.Execute, idempotency_key, episode=self.id, **fields)

    def act(self, action: str, /, **parameters: Any) -> Any:
        """Calls one API and returns its result. Raises `ActionFailed` if the app refuses."""
        return self.call(action, parameters)

    def call(
        self,
        action: str,
        parameters: dict[str, Any],
        *,
        expected_step: int | None = None,
        idempotency_key: str | None = None,
    ) -> Any:
        """`act`, with room for options beside the API's own parameters."""
        fields = {"action": action, "parameters": parameters, "expected_step": expected_step}
        return self._session.do(ops.Act, idempotency_key, episode=self.id, **fields).result

    def checkpoint(self, *, idempotency_key: str | None = None) -> Checkpoint:
        return self._session.do(ops.MakeCheckpoint, idempotency_key, episode=self.id)

    def restore(
        self, checkpoint: Checkpoint | str, *, idempotency_key: str | None = None
    ) -> Restored:
        """Brings back the apps, the clock, the kernel's memory and its scratch files."""
        name = checkpoint.id if isinstance(checkpoint, Checkpoint) else checkpoint
        restored = self._session.do(ops.Restore, idempotency_key, episode=self.id, checkpoint=name)
        _warn_if_diverged(self.id, restored.diverged)
        return restored

    def fork(
        self,
        count: int = 1,
        *,
        step: int | None = None,
        detach: bool = False,
        idempotency_key: str | None = None,
    ) -> "list[Episode]":
        """New episodes that go on from here, or from after `step`, each in its own container."""
        twins = self._session.do(ops.Fork, idempotency_key, episode=self.id, count=count, step=step)
        if not detach:
            self._session.attached.update(twin.id for twin in twins)
        for twin in twins:
            _warn_if_diverged(twin.id, twin.diverged)
        return [Episode(self._session, twin) for twin in twins]

    def diff(self) -> Diff:
        return self._session.do(ops.GetDiff, episode=self.id)

    def evaluate(self) -> Evaluation:
        """Grades the episode without ending it."""
        return self._session.do(ops.Evaluate, episode=self.id)

    def submit(self) -> Result:
        """Ends and grades the episode. After a fault of ours, the result's status is `errored`."""
        result = self._session.do(ops.Submit, episode=self.id)
        self._forget()
        return result

    def cancel(self) -> EpisodeInfo:
        info = self._session.do(ops.Cancel, episode=self.id)
        self._forget()
        return info

    def heartbeat(self) -> None:
        """Renews the lease, as any step does."""
        self._session.do(ops.Heartbeat, episode=self.id)

    def info(self) -> EpisodeInfo:
        return self._session.do(ops.Show, episode=self.id)

    def status(self) -> Status:
        return self.info().status

    def apps(self) -> list[AppDoc]:
        return self._session.do(ops.ListApps, episode=self.id)

    def solution(self) -> str:
        """The task's reference solution, as code for `execute`."""
        return self._session.do(ops.GetSolution, episode=self.id).code

    def trace(self) -> list[dict[str, Any]]:
        return [msgspec.json.decode(line) for line in self._session.service.trace(self.id)]

    def replay(self) -> Replayed:
        """Runs the trace again in a new container, and compares outputs, diff and verdict."""
        return self._session.do(ops.Replay, episode=self.id)

    def export(self, folder: str | Path) -> Path:
        """Writes the trace, a readable log, the API calls, the diff and the evaluation."""
        return export.write(Path(folder), self._session, self.id)

    def _forget(self) -> None:
        self._ended = True
        self._session.attached.discard(self.id)


def _warn_if_diverged(episode: str, step: int | None) -> None:
    if step is not None:
        message = f"The kernel of {episode} was rebuilt by replay, and differs from step {step} on."
        warnings.warn(message, DivergenceWarning, stacklevel=3)
