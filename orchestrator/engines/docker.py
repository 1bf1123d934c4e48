"""Docker, through the `docker` package."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

import docker
from docker.errors import APIError, DockerException, NotFound
from docker.transport import UnixHTTPAdapter

from orchestrator.engines import engine
from orchestrator.engines.attachment import Attachment
from orchestrator.engines.docker_volumes import SharedVolumes
from orchestrator.engines.engine import ContainerSpec, ContainerState, EngineRefused
from sandbox_runtime.protocol import layout


def configured_url() -> str:
    """Where the `docker` command would connect."""
    environment = docker.utils.kwargs_from_env()
    context = None if environment else docker.ContextAPI.get_current_context()
    return str(
        environment.get("base_url") or (context and context.Host) or "unix:///var/run/docker.sock"
    )


class _OnePool(UnixHTTPAdapter):  # type: ignore[misc]
    """The stock adapter keeps a pool for each URL, and closes pools that other threads hold."""

    def get_connection(self, url: str, proxies: object = None) -> Any:
        return super().get_connection("http://docker")


class Docker:
    kind = "docker"

    def __init__(self, url: str) -> None:
        self.url = url
        with self._translating():
            self._api = docker.APIClient(url, version="auto", timeout=engine.CALL_SECONDS)
            self._api.trust_env = False
            self._api.get_adapter("http+docker://").close()
            pool = _OnePool(url.removeprefix("unix://"), max_pool_size=engine.MAX_CONNECTIONS)
            self._api.mount("http+docker://", pool)
            about = self._api.version()
        self._volumes = SharedVolumes(self._api)
        self.version: str = about["Version"]
        self.architecture: str = about["Arch"]
        self.is_podman = any("Podman" in part["Name"] for part in about.get("Components", ()))

    def image_id(self, name: str) -> str | None:
        with self._translating(), suppress(NotFound):
            return str(self._api.inspect_image(name)["Id"])
        return None

    def pull(self, name: str) -> None:
        with self._translating():
            list(engine.log_lines(self._api.pull(name, stream=True, decode=True)))

    def import_image(self, name: str, filesystem: IO[bytes]) -> None:
        with self._translating():
            self._api.import_image_from_data(filesystem, *name.rsplit(":", 1))

    def build(self, name: str, context: IO[bytes], base: str) -> Iterator[str]:
        with self._translating():
            log = self._api.build(
                fileobj=context,
                custom_context=True,
                dockerfile="Containerfile",
                tag=name,
                buildargs={"BASE": base},
                network_mode="none",
                forcerm=True,
                rm=True,
                decode=True,
                timeout=engine.BUILD_SECONDS,
                use_config_proxy=False,
            )
            yield from engine.log_lines(log)

    def create(self, spec: ContainerSpec) -> str:
        with self._translating():
            shared = self._volumes.binds(spec)
        host = {
            "NetworkMode": "none",
            "IpcMode": "private",
            "ReadonlyRootfs": True,
            "Init": False,
            "CapDrop": ["ALL"],
            "CapAdd": engine.CAPABILITIES,
            "SecurityOpt": ["no-new-privileges"],
            "Memory": spec.memory_bytes,
            "MemorySwap": spec.memory_bytes,
            "PidsLimit": spec.pids,
            "CpuPeriod": engine.CPU_PERIOD,
            "CpuQuota": round(spec.cpus * engine.CPU_PERIOD),
            "ShmSize": layout.SHARED_MEMORY_BYTES,
            "Tmpfs": {layout.SCRATCH: ",".join(spec.scratch_options)},
            "Binds": [f"{m.source}:{m.target}:{','.join(m.options)}" for m in spec.mounts] + shared,
            "LogConfig": {"Type": "none"},
            "Runtime": spec.runtime or "",
        }
        config = {
            "Image": spec.image,
            "Cmd": spec.command,
            "Labels": spec.labels,
            "OpenStdin": True,
            # Still an empty namespace, but without the hook that takes half of a start's time.
            "NetworkDisabled": True,
            "HostConfig": host,
        }
        with self._translating():
            return str(self._api.create_container_from_config(config, spec.container_name)["Id"])

    def attach(self, container: str) -> Attachment:
        with self._translating():
            raw = self._api.attach_socket(container, engine.ATTACH_PARAMETERS.copy())
        with raw._response:  # noqa: SLF001 - the only handle that frees the connection
            return Attachment(raw.fileno(), multiplexed=True)

    def start(self, container: str) -> None:
        with self._translating():
            self._api.start(container)

    def state(self, container: str) -> ContainerState | None:
        with self._translating(), suppress(NotFound):
            return ContainerState.of(self._api.inspect_container(container))
        return None

    @engine.retry_removal
    def remove(self, container: str) -> None:
        with self._translating(), suppress(NotFound):
            self._api.remove_container(container, force=True, v=True)

    def containers(self, home: str) -> dict[str, str]:
        with self._translating():
            found = self._api.containers(all=True, filters={"label": f"{engine.HOME_LABEL}={home}"})
        return {one["Labels"][engine.NAME_LABEL]: one["Id"] for one in found}

    def close(self) -> None:
        self._api.close()

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except APIError as error:
            raise EngineRefused(f"Docker: {error.explanation}") from None
        except (DockerException, OSError) as error:
            raise engine.unavailable("Docker", self.url, error) from None
