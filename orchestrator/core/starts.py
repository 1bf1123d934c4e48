"""New episodes: from a task, or as forks of another episode."""

import secrets
import time
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from contextlib import nullcontext, suppress
from datetime import UTC, datetime

from msgspec.structs import asdict, replace

from orchestrator import operations as ops
from orchestrator.core import endings, launcher, traces
from orchestrator.core.blueprints import Blueprint, Blueprints, destroyed_on_failure
from orchestrator.core.capacity import Capacity
from orchestrator.core.environments import Environments
from orchestrator.core.faults import SandboxFault
from orchestrator.core.launcher import Launcher
from orchestrator.core.live import Live
from orchestrator.core.owner import Owner
from orchestrator.core.pool import Pool
from orchestrator.core.workers import Workers
from orchestrator.errors import KeyReused, StorageFailed
from orchestrator.home import Home
from orchestrator.models import Origin
from orchestrator.store.store import Placement, Progress, Record, Store
from sandbox_runtime.protocol import frames
from sandbox_runtime.protocol.records import Limits


class Starts:
    def __init__(
        self,
        home: Home,
        store: Store,
        environments: Environments,
        blueprints: Blueprints,
        launcher: Launcher,
        capacity: Capacity,
        pool: Pool,
        owner: Owner,
        workers: Workers,
    ) -> None:
        self._home, self._store, self._environments = home, store, environments
        self._blueprints, self._launcher, self._capacity = blueprints, launcher, capacity
        self._pool, self._owner, self._workers = pool, owner, workers

    def start(self, tenant: str, start: ops.Start, key: str | None) -> Record:
        def make() -> list[Record]:
            environment = self._environments.get(start.environment)
            limits = asdict(environment.manifest.limits) | start.limits
            origin = Origin(
                id=_new_id(),
                environment=environment.manifest.name,
                environment_version=environment.manifest.version,
                environment_digest=environment.digest,
                task=start.task,
                seed=start.seed,
                data_seed=start.data_seed,
                kernel_seed=secrets.randbits(52),
                limits=ops.parse(Limits, limits, noun="limit"),
                image=self._blueprints.image(),
                created_at=datetime.now(UTC),
            )
            blueprint = self._launcher.blueprint(tenant, origin, environment, reuse=start.reuse)
            self._capacity.acquire(tenant)
            return self._admit([self._launch(blueprint, origin, [])], [], start, key)

        return self._once(tenant, start, key, make)[0]

    def fork(self, parent: Record, fork: ops.Fork, key: str | None) -> list[Record]:
        """Needs only the parent's trace, so it waits for no step, and works after the end."""

        def make() -> list[Record]:
            tree = traces.tree(self._store, parent)
            step = tree.head if fork.step is None else fork.step
            steps = tree.branch(step)
            reuse = bool(parent.placement and parent.placement.reuse)
            blueprint = self._launcher.blueprint(parent.tenant, parent.origin, reuse=reuse)
            origin = replace(
                parent.origin,
                image=blueprint.image,
                created_at=datetime.now(UTC),
                forked_from=parent.id,
                forked_at=step,
            )
            origins = [replace(origin, id=_new_id()) for _ in range(fork.count)]
            self._capacity.acquire(parent.tenant, fork.count)
            launches = [self._workers.run(self._launch, blueprint, one, steps) for one in origins]
            try:
                twins = [launch.result() for launch in launches]
            except BaseException:  # all of them or none
                self._abandon(
                    [done.result() for done in wait(launches).done if not done.exception()]
                )
                raise
            return self._admit(twins, steps, fork, key)

        key = key and f"{parent.id}/{key}"
        return self._once(parent.tenant, fork, key, make)

    def _once(
        self,
        tenant: str,
        operation: ops.Start | ops.Fork,
        key: str | None,
        make: Callable[[], list[Record]],
    ) -> list[Record]:
        with self._home.lock(f"start:{tenant}:{key}") if key else nullcontext():
            if not key or not (first := self._store.started_with(tenant, _keys(operation, key))):
                return make()
        if first[0].fingerprint != operation.fingerprint():
            raise KeyReused("This idempotency key was used for another request. Use a new one.")
        return first

    def _launch(self, blueprint: Blueprint, origin: Origin, steps: Sequence[frames.Step]) -> Live:
        """Has a slot already, and gives it back if it fails."""
        try:
            sandbox, started = self._launcher.begin(blueprint, origin)
            with destroyed_on_failure(sandbox):
                difference = launcher.adopt(sandbox, steps, "fork")
        except BaseException as error:
            self._capacity.release()
            if isinstance(error, SandboxFault):
                raise self._failed(Record(blueprint.tenant, origin, None), error) from None
            raise
        instruction = started.instruction
        if (imports := blueprint.environment.manifest.imports) is not None:
            instruction += f"{launcher.IMPORT_RULE}{', '.join(imports) or 'none'}."
        diverged = difference.step if difference else None
        origin = replace(origin, instruction=instruction, now=started.now, diverged=diverged)
        engine = sandbox.engine
        place = Placement(
            engine.kind,
            engine.url,
            sandbox.claim.name,
            sandbox.container,
            sandbox.wire.epoch,
            blueprint.reuse,
        )
        progress = Progress(len(steps), len(steps), sum(step.seconds for step in steps))
        record = Record(blueprint.tenant, origin, place)
        return Live(record, sandbox, blueprint if blueprint.reuse else None, progress)

    def _admit(
        self,
        lives: list[Live],
        steps: Sequence[frames.Step],
        operation: ops.Start | ops.Fork,
        key: str | None,
    ) -> list[Record]:
        if key:
            for live, own_key in zip(lives, _keys(operation, key), strict=True):
                live.record.key, live.record.fingerprint = own_key, operation.fingerprint()
        try:
            self._store.add([live.record for live in lives], steps)
        except BaseException:
            self._abandon(lives)
            raise
        for live in lives:
            self._owner.live[live.record.id] = live
        return [live.record for live in lives]

    def _abandon(self, lives: list[Live]) -> None:
        for live in lives:
            assert live.sandbox
            self._pool.retire(live.sandbox, then=self._capacity.release)

    def _failed(self, record: Record, fault: SandboxFault) -> Exception:
        record.result, record.ended_at = endings.errored(record, fault), datetime.now(UTC)
        with suppress(StorageFailed):
            self._store.add([record])
        return endings.ended(record)


def _keys(operation: ops.Start | ops.Fork, key: str) -> list[str]:
    return [f"{number}:{key}" for number in range(getattr(operation, "count", 1))]


def _new_id() -> str:
    """Ids sort by age."""
    return f"ep_{time.time_ns() // 1000:013x}{secrets.token_hex(4)}"
