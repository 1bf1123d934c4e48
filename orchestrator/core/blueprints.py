"""What a container is made from: the image, an environment, its built data and the limits."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import msgspec

from orchestrator.core.claims import Claims
from orchestrator.core.environments import Environment, made_once
from orchestrator.core.faults import SandboxFault
from orchestrator.core.sandbox import START_SECONDS, Sandbox
from orchestrator.engines import images
from orchestrator.engines.discovery import Engines
from orchestrator.engines.engine import ContainerSpec, Mount
from orchestrator.errors import EngineUnavailable, InvalidEnvironment
from orchestrator.home import Home
from orchestrator.settings import Settings
from sandbox_runtime.protocol import frames, layout
from sandbox_runtime.protocol.records import MEGABYTE, Catalog, Limits

TRUSTED_PIDS = 16
# gVisor's own kernel counts against the container, and runs several threads for each process.
GVISOR_PIDS, GVISOR_BYTES = 1024, 384 * MEGABYTE
BUILD_LIMITS = Limits(memory_mb=3072)
BUILD_SECONDS = 1000
CATALOG_FILE = "catalog.json"


class Blueprint(NamedTuple):
    """Containers from equal blueprints are interchangeable, so this is also the pool's key."""

    tenant: str
    image: str
    environment: Environment
    data: Path
    limits: Limits
    reuse: bool


class Blueprints:
    def __init__(self, settings: Settings, home: Home, engines: Engines, claims: Claims) -> None:
        self._settings, self._home, self._engines, self._claims = settings, home, engines, claims
        self._data = home.folder("data")
        self._image: str | None = None
        self._image_lock = threading.Lock()

    def image(self) -> str:
        with self._image_lock:
            if not self._image:
                engine = self._engines.builder
                self._image = images.ensure(engine, self._home, self._settings.base_image)
            return self._image

    def draw(
        self, tenant: str, environment: Environment, data_seed: int, limits: Limits, *, reuse: bool
    ) -> Blueprint:
        data = self.data(environment, data_seed)
        return Blueprint(tenant, self.image(), environment, data, limits, reuse)

    def data(self, environment: Environment, data_seed: int) -> Path:
        """The folder of an environment's base data, which is built in a container on first use."""
        # Keyed, because the agent sees this path and could otherwise try every small seed.
        name = self._home.sign(f"data:{self.image()}:{environment.digest}:{data_seed}")[:32]
        folder = self._data / name
        if not folder.exists():
            with made_once(self._home, folder) as draft:
                if draft:
                    self._build(environment, data_seed, draft)
        return folder

    def launch(self, blueprint: Blueprint) -> Sandbox:
        """A container that is ready for an episode."""
        mounts = [
            Mount(blueprint.environment.folder, layout.ENVIRONMENT),
            Mount(blueprint.data, layout.DATA),
        ]
        sandbox = Sandbox(self._engines.default, self._claims.new())
        with destroyed_on_failure(sandbox):
            self._start(sandbox, blueprint.limits, mounts)
            prepare(sandbox, blueprint)
        return sandbox

    def spec(self, limits: Limits, mounts: list[Mount]) -> ContainerSpec:
        gvisor = self._settings.uses_gvisor
        pids = limits.processes + layout.MAX_KERNEL_COPIES + TRUSTED_PIDS
        return ContainerSpec(
            name="",
            home=self._home.id,
            image=self.image(),
            memory_bytes=layout.container_bytes(limits) + gvisor * GVISOR_BYTES,
            scratch_bytes=limits.scratch_mb * MEGABYTE,
            pids=pids + gvisor * GVISOR_PIDS,
            cpus=limits.cpus,
            mounts=mounts,
            shared=("/usr", "/opt/runtime"),
            runtime=self._settings.runtime,
        )

    def _start(self, sandbox: Sandbox, limits: Limits, mounts: list[Mount]) -> None:
        if ignored := [
            found for found in sandbox.launch(self.spec(limits, mounts)) if not found.ok
        ]:
            what = "; ".join(f"{finding.name}: {finding.found}" for finding in ignored)
            raise SandboxFault(
                "limits", f"The container is not confined ({what}). {ignored[0].fix}"
            )

    def _build(self, environment: Environment, data_seed: int, folder: Path) -> None:
        sandbox = Sandbox(self._engines.default, self._claims.new())
        try:
            with destroyed_on_failure(sandbox):
                self._start(sandbox, BUILD_LIMITS, [Mount(environment.folder, layout.ENVIRONMENT)])
                built = sandbox.wire.ask(
                    frames.Build(data_seed, BUILD_LIMITS), frames.Built, BUILD_SECONDS
                )
                for name in (layout.DATABASE_FILE, layout.BYTECODE_FILE):
                    sandbox.claim.outputs.copy(name, folder / name)
        except SandboxFault as fault:
            failure = f"The data of {environment.manifest.name} was not built. {fault}"
            kind = InvalidEnvironment if fault.cause == "environment" else EngineUnavailable
            raise kind(failure, logs=fault.logs) from None
        sandbox.destroy()
        (folder / CATALOG_FILE).write_bytes(msgspec.json.encode(built.catalog))


@lru_cache(maxsize=32)
def catalog(data: Path) -> Catalog:
    return msgspec.json.decode((data / CATALOG_FILE).read_bytes(), type=Catalog)


def prepare(sandbox: Sandbox, blueprint: Blueprint) -> None:
    imports = blueprint.environment.manifest.imports
    request = frames.Prepare(
        blueprint.limits, None if imports is None else list(imports), blueprint.reuse
    )
    sandbox.wire.ask(request, frames.Done, START_SECONDS)


@contextmanager
def destroyed_on_failure(sandbox: Sandbox) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if isinstance(error, SandboxFault):
            sandbox.with_logs(error)
        sandbox.destroy()
        raise
