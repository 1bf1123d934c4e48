"""The controller: assembles the parts, and sends each operation to the one that does it."""

import errno
import hmac
import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

from msgspec.structs import asdict

from orchestrator import models, user_files
from orchestrator import operations as ops
from orchestrator.core import batches, doctor, traces
from orchestrator.core.blueprints import Blueprints, catalog
from orchestrator.core.capacity import Capacity
from orchestrator.core.claims import Claims
from orchestrator.core.endings import Endings
from orchestrator.core.environments import Environments, read_manifest
from orchestrator.core.janitor import Janitor
from orchestrator.core.launcher import Launcher
from orchestrator.core.owner import Owner
from orchestrator.core.pool import Pool
from orchestrator.core.replays import Replays
from orchestrator.core.starts import Starts
from orchestrator.core.steps import Steps
from orchestrator.core.workers import Workers
from orchestrator.engines.discovery import Engines
from orchestrator.errors import InvalidEnvironment, StorageFailed
from orchestrator.home import Home
from orchestrator.settings import CPUS, Settings
from orchestrator.store.database import Database
from orchestrator.store.store import Record, Store

R = TypeVar("R")
DEFAULT_TENANT = "default"
WARM_PER_CPU = 4
MAX_WORKERS = 1024


class Controller:
    def __init__(self, settings: Settings, *, serving: bool = False) -> None:
        """A server keeps containers warm, and reads no folder that a request names."""
        _allow_many_descriptors()
        self.home = home = Home(settings.home)
        self.environments = environments = Environments(home, paths_allowed=not serving)
        self.engines = engines = Engines(settings)
        self._store = store = Store(Database(home))
        self._claims = claims = Claims(home)
        self.blueprints = blueprints = Blueprints(settings, home, engines, claims)
        warm = min(WARM_PER_CPU * CPUS, settings.max_episodes) if serving else 0
        warm = warm if settings.warm is None else settings.warm
        self._pool = pool = Pool(blueprints, warm, reusable=settings.max_episodes)
        self._workers = workers = Workers(MAX_WORKERS, "orchestrator-work")
        capacity = Capacity(settings.max_episodes, settings.queue_seconds)
        self._launcher = launcher = Launcher(environments, blueprints, pool)
        self._owner = owner = Owner(
            store, engines, claims, capacity, pool, Endings(store, launcher)
        )
        self._steps = Steps(store, owner)
        self._starts = Starts(
            home, store, environments, blueprints, launcher, capacity, pool, owner, workers
        )
        self._replays = Replays(environments, launcher, capacity)
        self.janitor = Janitor(home, store, engines, claims, pool, owner, workers)

    def perform(
        self, operation: ops.Operation[R], key: str | None = None, tenant: str = DEFAULT_TENANT
    ) -> R:
        try:
            if isinstance(operation, ops.OnEpisode):
                record = self._owner.record(tenant, operation.episode)
                return cast("R", self._on_episode(record, operation, key))
            return cast("R", self._on_tenant(tenant, operation, key))
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise StorageFailed(f"The disk that holds {self.home.path} is full.") from None

    def trace(self, episode: str, tenant: str = DEFAULT_TENANT) -> Iterator[bytes]:
        return traces.lines(self._store, self._owner.settle(self._store.get(tenant, episode)))

    def episode_of(self, agent_token: str) -> str | None:
        episode = agent_token.partition(".")[0]
        expected = self._agent_token(episode)
        return episode if hmac.compare_digest(agent_token.encode(), expected.encode()) else None

    def examine(self) -> list[models.Finding]:
        sample = self.environments.get("support-desk").folder
        return list(doctor.examine(self.home, self.engines, self.blueprints, self._claims, sample))

    def cancel_owned(self) -> None:
        for live in list(self._owner.live.values()):
            self._owner.cancel(live.record)

    def close(self) -> None:
        self.janitor.close()
        self._owner.close()
        self._workers.shutdown()
        self._pool.close()
        self.engines.close()
        self._store.close()

    def _on_episode(self, record: Record, operation: ops.OnEpisode[Any], key: str | None) -> object:
        steps = self._steps
        match operation:
            case ops.Execute():
                return steps.execute(record, operation, key)
            case ops.Act():
                return steps.act(record, operation, key)
            case ops.Evaluate():
                return steps.evaluate(record, operation, key)
            case ops.MakeCheckpoint():
                return steps.checkpoint(record, operation, key)
            case ops.Restore():
                return steps.restore(record, operation, key)
            case ops.Submit():
                return steps.submit(record, operation, key)
            case ops.GetDiff():
                return steps.diff(record)
            case ops.GetSolution():
                return steps.solution(record)
            case ops.Fork():
                return [self._info(twin) for twin in self._starts.fork(record, operation, key)]
            case ops.Replay():
                return self._replays.replay(
                    record.tenant, traces.parse(enumerate(self.trace(record.id, record.tenant), 1))
                )
            case ops.ListApps():
                return catalog(self._launcher.blueprint(record.tenant, record.origin).data).apps
            case ops.Heartbeat():
                steps.heartbeat(record)
            case ops.Cancel():
                self._owner.cancel(self._owner.settle(record))
        return self._info(self._owner.settle(self._store.get(record.tenant, record.id)))

    def _on_tenant(self, tenant: str, operation: ops.Operation[Any], key: str | None) -> object:
        match operation:
            case ops.Start():
                return self._info(self._starts.start(tenant, operation, key))
            case ops.Batch():
                return self._batch(tenant, operation, key)
            case ops.ListEpisodes(status, limit, before):
                return [self._info(one) for one in self._page(tenant, status, limit, before)]
            case ops.ReplayTrace(text):
                return self._replays.replay(tenant, traces.parse(user_files.numbered_lines(text)))
            case ops.ListEnvironments():
                return [_describe(*named) for named in self.environments.folders().items()]
            case ops.ShowEnvironment(name):
                return self._show(name)
            case ops.ListTasks(name):
                return self._show(name).tasks
        raise TypeError(f"No part of the controller does {type(operation).__name__}.")

    def _page(
        self, tenant: str, status: str | None, limit: int, before: str | None
    ) -> list[Record]:
        """Episodes may have ended with nobody there, which changes what belongs on the page."""
        while True:
            page = self._store.page(tenant, status, limit, before)
            if not [one for one in page if not one.result and self._owner.settle(one).result]:
                return page

    def _show(self, name: str) -> models.EnvironmentDetail:
        environment = self.environments.get(name)
        manifest, found = environment.manifest, catalog(self.blueprints.data(environment, 0))
        return models.EnvironmentDetail(
            manifest.name,
            manifest.version,
            manifest.description,
            manifest.limits,
            found.apps,
            found.tasks,
        )

    def _info(self, record: Record) -> models.EpisodeInfo:
        return models.EpisodeInfo(
            **asdict(record.origin),
            status=record.status,
            container_id=record.placement.container if record.placement else None,
            agent_token=self._agent_token(record.id),
            result=record.result,
        )

    def _agent_token(self, episode: str) -> str:
        return f"{episode}.{self.home.sign(f'agent:{episode}')[:40]}"

    def _batch(self, tenant: str, batch: ops.Batch, key: str | None) -> list[models.BatchAnswer]:
        return batches.run(
            batch, key, self._workers, lambda one, own: self.perform(one, own, tenant)
        )


def _describe(name: str, folder: Path) -> models.EnvironmentInfo:
    try:
        manifest = read_manifest(folder)
    except InvalidEnvironment as error:
        return models.EnvironmentInfo(name, "", "", str(error))
    return models.EnvironmentInfo(name, manifest.version, manifest.description)


def _allow_many_descriptors() -> None:
    """Each live episode holds two, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65_536)), hard))
