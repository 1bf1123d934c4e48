"""Decides and stores how an episode ended: a verdict, or a fault that was not the agent's."""

import msgspec

from orchestrator.core import launcher, traces
from orchestrator.core.faults import SandboxFault
from orchestrator.core.launcher import Launcher
from orchestrator.core.live import Live
from orchestrator.errors import EpisodeEnded, EpisodeErrored, OrchestratorError
from orchestrator.models import Result, Status
from orchestrator.store.store import Record, Store
from sandbox_runtime.protocol import frames
from sandbox_runtime.protocol.records import Call, CallError, StepError


class Endings:
    def __init__(self, store: Store, launcher: Launcher) -> None:
        self._store, self._launcher = store, launcher

    def graded(self, live: Live, verdict: frames.Verdict, message: str = "") -> bool:
        """Returns whether this was the episode's first end."""
        record, evaluation = live.record, verdict.evaluation
        if verdict.unacknowledged:
            live.file(self._store, verdict.unacknowledged)
        status: Status = "passed" if evaluation.passed else "failed"
        result = Result(
            "expired" if verdict.expired else status,
            record.origin.limits,
            evaluation.passed,
            evaluation.score,
            evaluation.checks,
            verdict.usage,
            message=message,
            logs=live.sandbox.claim.outputs.logs() if live.sandbox else "",
        )
        return self._store.end(record, result, verdict.diff)

    def faulted(self, live: Live, fault: SandboxFault, pending: frames.RequestFrame | None) -> None:
        """`pending` is the request that the container died over, if there was one."""
        if fault.cause == "overwhelmed":
            try:
                self._grade_elsewhere(live, str(fault), pending)
            except SandboxFault as second:
                fault = second
            except OrchestratorError as error:
                fault = SandboxFault("engine", str(error))
            else:
                return
        if fault.cause == "overwhelmed":
            # Even its recorded calls are too much to grade. That is still no ground for a retry.
            result = Result("failed", live.record.origin.limits, score=0, message=str(fault))
        else:
            result = errored(live.record, fault)
        self._store.end(live.record, result)

    def _grade_elsewhere(self, live: Live, why: str, pending: frames.RequestFrame | None) -> None:
        record = live.record
        tree = traces.tree(self._store, record)
        if pending and pending.receipt and isinstance(pending.request, frames.Execute | frames.Act):
            step = _fatal_step(record, tree, pending.request, why)
            live.file(self._store, frames.Filed(pending.receipt, step))
        blueprint = self._launcher.blueprint(record.tenant, record.origin)
        sandbox, _ = self._launcher.begin(blueprint, record.origin)
        try:
            launcher.adopt(sandbox, tree.branch(), "grade")
            verdict = launcher.grade(sandbox)
        except SandboxFault as fault:
            raise sandbox.with_logs(fault) from None
        finally:
            sandbox.destroy()
        self.graded(live, verdict, f"{why} Its recorded calls were graded in a new container.")


def errored(record: Record, fault: SandboxFault) -> Result:
    limits = record.origin.limits
    return Result("errored", limits, cause=fault.cause, message=str(fault), logs=fault.logs)


def ended(record: Record) -> OrchestratorError:
    """The error for a step in an episode that has ended. An agent may read it."""
    result = record.result
    assert result
    if result.cause:
        message = f"Episode {record.id} errored. {result.message}"
        return EpisodeErrored(message, episode=record.id, cause=result.cause)
    how = {"cancelled": "was cancelled", "expired": "has expired"}.get(result.status, "was graded")
    return EpisodeEnded(f"Episode {record.id} {how}. Start a new one, or fork it.")


def _fatal_step(
    record: Record, tree: traces.Tree, request: frames.Execute | frames.Act, why: str
) -> frames.Step:
    times = (call.now for step in tree.branch() for call in step.calls if call.now is not None)
    *_, now = record.origin.now, *times
    error = StepError("memory" if "memory" in why else "crash", f"{why} The episode has ended.")
    step = frames.Step(len(tree.steps) + 1, tree.head, now, 0, error=error)
    if isinstance(request, frames.Execute):
        return msgspec.structs.replace(step, code=request.code)
    lost = Call(
        request.action, request.parameters, error=CallError("interrupted", 504, error.message)
    )
    return msgspec.structs.replace(step, calls=[lost])
