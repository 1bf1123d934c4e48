"""Audits a trace: runs it again in a new container, and compares."""

import msgspec

from orchestrator.core import launcher
from orchestrator.core.capacity import Capacity
from orchestrator.core.environments import Environments
from orchestrator.core.faults import SandboxFault
from orchestrator.core.launcher import Launcher
from orchestrator.core.sandbox import Sandbox
from orchestrator.core.traces import Trace
from orchestrator.errors import EngineUnavailable
from orchestrator.models import Replayed
from sandbox_runtime.protocol import frames


class Replays:
    def __init__(self, environments: Environments, launcher: Launcher, capacity: Capacity) -> None:
        self._environments, self._launcher, self._capacity = environments, launcher, capacity

    def replay(self, tenant: str, trace: Trace) -> Replayed:
        origin = trace.start
        recorded = self._environments.with_digest(origin.environment_digest)
        environment = recorded or self._environments.get(origin.environment)
        blueprint = self._launcher.blueprint(tenant, origin, environment)
        self._capacity.acquire(tenant)
        try:
            sandbox, started = self._launcher.begin(blueprint, origin)
            try:
                step, message = _compare(sandbox, started, trace)
            finally:
                sandbox.destroy()
        except SandboxFault as fault:
            raise EngineUnavailable(f"The replay could not run. {fault}") from None
        finally:
            self._capacity.release()
        matches = not message
        if environment.digest != origin.environment_digest:
            message += (
                f" This is another copy of {origin.environment} than the one that was traced."
            )
        return Replayed(matches, len(trace.tree.steps), step, message.strip())


def _compare(sandbox: Sandbox, started: frames.Started, trace: Trace) -> tuple[int | None, str]:
    if trace.start.instruction.partition(launcher.IMPORT_RULE)[0] != started.instruction:
        return 0, "The task has another instruction."
    if difference := launcher.adopt(sandbox, trace.tree.steps, "audit", trace.tree.head):
        return difference.step, difference.message
    if not trace.end or trace.end.result.score is None:
        return None, ""
    verdict, result = launcher.grade(sandbox), trace.end.result
    if msgspec.to_builtins(verdict.diff) != msgspec.to_builtins(trace.end.diff):
        return None, "The diff differs."
    again = verdict.evaluation
    status = "passed" if again.passed else "failed"
    same = (again.passed, again.score, again.checks) == (result.passed, result.score, result.checks)
    if not same or result.status not in (status, "expired"):
        return None, f"The verdict differs: the replay {status} with a score of {again.score:g}."
    return None, ""
