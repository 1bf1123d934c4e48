"""Brings a container to an episode's starting state, or to the state after recorded steps."""

from collections.abc import Iterator, Sequence
from typing import Literal

import msgspec

from orchestrator.core.blueprints import Blueprint, Blueprints, catalog, destroyed_on_failure
from orchestrator.core.environments import Environment, Environments
from orchestrator.core.faults import SandboxFault
from orchestrator.core.pool import Pool
from orchestrator.core.sandbox import START_SECONDS, Sandbox
from orchestrator.errors import NotFound
from orchestrator.models import Origin
from sandbox_runtime.protocol import frames
from sandbox_runtime.protocol.names import unknown
from sandbox_runtime.protocol.records import MEGABYTE

ADOPT_BYTES = 8 * MEGABYTE
GRADE_SECONDS = 180
IMPORT_RULE = "\n\nYour code may import only these modules: "


class Launcher:
    def __init__(self, environments: Environments, blueprints: Blueprints, pool: Pool) -> None:
        self._environments, self._blueprints, self._pool = environments, blueprints, pool

    def blueprint(
        self,
        tenant: str,
        origin: Origin,
        environment: Environment | None = None,
        *,
        reuse: bool = False,
    ) -> Blueprint:
        """By default the environment is the very copy that the episode started with."""
        environment = environment or self._environments.with_digest(origin.environment_digest)
        if not environment:
            raise NotFound(
                f"This home no longer has the {origin.environment} that {origin.id} ran."
            )
        blueprint = self._blueprints.draw(
            tenant, environment, origin.data_seed, origin.limits, reuse=reuse
        )
        if origin.task not in (tasks := [task.name for task in catalog(blueprint.data).tasks]):
            raise NotFound(unknown("task", origin.task, tasks))
        return blueprint

    def begin(self, blueprint: Blueprint, origin: Origin) -> tuple[Sandbox, frames.Started]:
        try:
            return self._begin(blueprint, origin, fresh=False)
        except SandboxFault as fault:
            if fault.cause in ("environment", "limits"):
                raise
        # One from the shelf may have died there, and no agent has seen it yet.
        return self._begin(blueprint, origin, fresh=True)

    def _begin(
        self, blueprint: Blueprint, origin: Origin, *, fresh: bool
    ) -> tuple[Sandbox, frames.Started]:
        sandbox = self._pool.take(blueprint, fresh=fresh)
        request = frames.Start(origin.task, origin.seed, origin.kernel_seed)
        with destroyed_on_failure(sandbox):
            return sandbox, sandbox.wire.ask(request, frames.Started, START_SECONDS)


def adopt(
    sandbox: Sandbox,
    steps: Sequence[frames.Step],
    purpose: Literal["fork", "grade", "audit"],
    head: int | None = None,
) -> frames.Difference | None:
    """Replays steps, and returns the first difference. Only a fork goes on past one.

    The episode then stands after its last step, or after `head`.
    """
    difference = None
    timeout = START_SECONDS + 4 * frames.replay_allowance(sum(step.seconds for step in steps))
    for batch in _batches(steps):
        request = frames.Adopt(batch, purpose, head if batch[-1] is steps[-1] else None)
        difference = sandbox.wire.ask(request, frames.Adopted, timeout).difference
        if difference and purpose == "audit":
            break
        if difference and difference.where == "apps":
            where = f"Step {difference.step}: {difference.message}"
            raise SandboxFault("environment", f"The environment is not deterministic. {where}")
    return difference


def grade(sandbox: Sandbox) -> frames.Verdict:
    """Ends the episode in the container, and collects its verdict from the outputs."""
    sandbox.wire.ask(frames.Submit(), frames.Done, GRADE_SECONDS)
    return collect(sandbox)


def collect(sandbox: Sandbox) -> frames.Verdict:
    if not (verdict := sandbox.claim.outputs.verdict()):
        raise SandboxFault("protocol", "The container left no verdict.")
    return verdict


def _batches(steps: Sequence[frames.Step]) -> Iterator[list[frames.Step]]:
    batch: list[frames.Step] = []
    size = 0
    for step in steps:
        step_size = len(msgspec.json.encode(step))
        if batch and size + step_size > ADOPT_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(step)
        size += step_size
    if batch:
        yield batch
