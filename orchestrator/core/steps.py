"""Operations on a running episode. Each that the trace keeps runs at most once for a key."""

import secrets
from typing import Any, TypeVar

import msgspec

from orchestrator import models
from orchestrator import operations as ops
from orchestrator.core.endings import ended
from orchestrator.core.live import Live
from orchestrator.core.owner import Owner
from orchestrator.core.wire import Refusal
from orchestrator.errors import (
    ActionFailed,
    EpisodeEnded,
    EpisodeErrored,
    InvalidInput,
    KeyReused,
    NotFound,
    StaleStep,
    TooLarge,
)
from orchestrator.store.store import Record, Store
from sandbox_runtime.protocol import frames
from sandbox_runtime.protocol.records import (
    MAX_ARGUMENT_BYTES,
    MAX_ARGUMENT_DEPTH,
    MAX_CODE_BYTES,
    MEGABYTE,
    Diff,
    Evaluation,
    StepError,
    is_too_deep,
)

E = TypeVar("E", frames.Step, frames.Checkpointed, frames.Restored, frames.Evaluated)


class Steps:
    def __init__(self, store: Store, owner: Owner) -> None:
        self._store, self._owner = store, owner

    def execute(self, record: Record, execute: ops.Execute, key: str | None) -> models.Step:
        if len(ops.to_json(execute.code)) > 2 * MAX_CODE_BYTES:
            raise TooLarge(f"The code is over {MAX_CODE_BYTES // MEGABYTE} MB.")
        if (execute.timeout or 0) > (most := record.origin.limits.step_seconds):
            message = f"The timeout is over this episode's limit: `step_seconds` is {most:g}."
            raise InvalidInput(message)
        request = frames.Execute(execute.code, execute.timeout)
        try:
            step = self._once(record, execute, key, request, frames.Step, execute.expected_step)
        except _Spent as spent:
            return models.Step(spent.last_step, error=StepError("limit", str(spent)))
        return models.Step(step.number, step.output, step.truncated, step.error, step.diverged)

    def act(self, record: Record, act: ops.Act, key: str | None) -> models.Action:
        parameters = ops.to_json(act.parameters)
        if len(parameters) > MAX_ARGUMENT_BYTES:
            raise TooLarge(f"The parameters are over {MAX_ARGUMENT_BYTES // MEGABYTE} MB.")
        if is_too_deep(parameters, [act.parameters]):
            raise InvalidInput(f"The parameters are nested over {MAX_ARGUMENT_DEPTH} levels deep.")
        ops.to_json(act.action)
        request = frames.Act(act.action, msgspec.Raw(parameters))
        try:
            step = self._once(record, act, key, request, frames.Step, act.expected_step)
        except _Spent as spent:
            raise ActionFailed(
                str(spent), status=409, reason="limit", step=spent.last_step
            ) from None
        [call] = step.calls
        if error := call.error:
            raise ActionFailed(
                error.message, status=error.status, reason=error.code, step=step.number
            )
        return models.Action(step.number, msgspec.json.decode(call.result))

    def checkpoint(
        self, record: Record, make: ops.MakeCheckpoint, key: str | None
    ) -> models.Checkpoint:
        request = frames.Checkpoint(f"cp_{secrets.token_hex(6)}")
        made = self._once(record, make, key, request, frames.Checkpointed)
        return models.Checkpoint(made.checkpoint, made.step)

    def restore(self, record: Record, restore: ops.Restore, key: str | None) -> models.Restored:
        ops.to_json(restore.checkpoint)
        done = self._once(record, restore, key, frames.Restore(restore.checkpoint), frames.Restored)
        return models.Restored(done.step, done.diverged)

    def evaluate(self, record: Record, evaluate: ops.Evaluate, key: str | None) -> Evaluation:
        try:
            return self._once(record, evaluate, key, frames.Evaluate(), frames.Evaluated).evaluation
        except EpisodeEnded:
            self._store.refresh(record)
            if not record.result or record.result.score is None:
                raise
            return Evaluation(record.result.passed, record.result.score, record.result.checks)

    def diff(self, record: Record) -> Diff:
        try:
            with self._owner.holding(record) as live:
                return self._owner.ask(live, frames.GetDiff(), frames.Diffed).diff
        except EpisodeEnded:
            if not (diff := self._store.diff(record)):
                raise
            return diff

    def solution(self, record: Record) -> models.Solution:
        with self._owner.holding(record) as live:
            return models.Solution(
                self._owner.ask(live, frames.GetSolution(), frames.Solution).code
            )

    def heartbeat(self, record: Record) -> None:
        with self._owner.holding(record) as live:
            self._owner.ask(live, frames.Ping(), frames.Done)

    def submit(self, record: Record, submit: ops.Submit, key: str | None) -> models.Result:
        """A second submission gets the first one's result."""
        self._earlier(record, submit, key, frames.Evaluated)
        try:
            with self._owner.holding(record) as live:
                self._owner.submit(live)
                record = live.record
        except (EpisodeEnded, EpisodeErrored):
            self._store.refresh(record)
        assert record.result
        if record.status == "cancelled":
            raise ended(record)
        return record.result

    def _once(
        self,
        record: Record,
        operation: ops.Operation[Any],
        key: str | None,
        request: frames.Request,
        expected: type[E],
        expected_step: int | None = None,
    ) -> E:
        receipt = None
        try:
            with self._owner.holding(record) as live:
                if key in live.progress.keys and (
                    first := self._earlier(record, operation, key, expected)
                ):
                    return first
                _check_step(live, expected_step)
                receipt = frames.Receipt(
                    live.progress.position + 1, key, key and operation.fingerprint()
                )
                return self._owner.ask(live, request, expected, receipt)
        except Refusal as refusal:
            if refusal.reason == "checkpoint":
                raise NotFound(str(refusal)) from None
            raise _Spent(str(refusal), live.progress.step) from None
        except (EpisodeEnded, EpisodeErrored):
            # The request may have been answered before the end, or have caused it.
            last = self._store.filed_at(record, receipt.position) if receipt else None
            answer = last or self._earlier(record, operation, key, expected)
            if not isinstance(answer, expected):
                raise
            return answer

    def _earlier(
        self, record: Record, operation: ops.Operation[Any], key: str | None, expected: type[E]
    ) -> E | None:
        if not key or not (found := self._store.filed_with(record, key)):
            return None
        fingerprint, event = found
        if fingerprint != operation.fingerprint() or not isinstance(event, expected):
            raise KeyReused("This idempotency key was used for another request. Use a new one.")
        return event


class _Spent(Exception):
    def __init__(self, message: str, last_step: int) -> None:
        super().__init__(message)
        self.last_step = last_step


def _check_step(live: Live, expected: int | None) -> None:
    if expected is not None and expected != (actual := live.progress.step + 1):
        raise StaleStep(f"The next step is {actual}, not {expected}.", next_step=actual)
