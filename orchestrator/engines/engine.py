"""What the controller asks of a container engine. tests/test_engines.py is the contract."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NamedTuple, Protocol

import tenacity

from orchestrator.engines.attachment import Attachment
from orchestrator.errors import EngineUnavailable

CAPABILITIES = ("KILL", "SETGID", "SETUID")
HOME_LABEL = "sandbox-orchestrator.home"
NAME_LABEL = "sandbox-orchestrator.name"
CALL_SECONDS = 120
BUILD_SECONDS = 1800
CPU_PERIOD = 100_000
MAX_CONNECTIONS = 64
ATTACH_PARAMETERS = {"stream": 1, "stdin": 1, "stdout": 1, "stderr": 1}


class Mount(NamedTuple):
    source: Path
    target: str
    writable: bool = False

    @property
    def options(self) -> list[str]:
        return ["rw" if self.writable else "ro", "z"]  # z labels it for SELinux


@dataclass(frozen=True)
class ContainerSpec:
    """All else is fixed: no network, a read-only root, three capabilities, no new privileges."""

    name: str
    home: str
    image: str
    memory_bytes: int
    scratch_bytes: int
    pids: int
    cpus: float
    mounts: list[Mount] = field(default_factory=list)
    command: list[str] | None = None
    runtime: str | None = None
    shared: tuple[str, ...] = ()
    """Folders of the image that every container reads, for an engine that can speed them up."""

    @property
    def labels(self) -> dict[str, str]:
        return {HOME_LABEL: self.home, NAME_LABEL: self.name}

    @property
    def container_name(self) -> str:
        return container_name(self.name)

    @property
    def scratch_options(self) -> list[str]:
        return ["rw", "noexec", "nosuid", "nodev", "mode=1777", f"size={self.scratch_bytes}"]


class ContainerState(NamedTuple):
    running: bool
    exit_code: int
    out_of_memory: bool  # true is certain; Podman on cgroup v1 never says so
    pid: int

    @classmethod
    def of(cls, inspection: dict[str, Any]) -> "ContainerState":
        state = inspection["State"]
        return cls(state["Running"], state["ExitCode"], state["OOMKilled"], state["Pid"])


class EngineRefused(EngineUnavailable):
    """The engine answered, with an error."""


# Engines refuse a removal that races with the container's exit, or with another removal.
retry_removal = tenacity.retry(
    retry=tenacity.retry_if_exception_type(EngineRefused),
    wait=tenacity.wait_exponential(0.05, max=1),
    stop=tenacity.stop_after_attempt(7),
    reraise=True,
)


class Engine(Protocol):
    """Each method raises `EngineUnavailable`: as `EngineRefused`, if there was an answer."""

    kind: str
    url: str
    version: str
    architecture: str

    def image_id(self, name: str) -> str | None: ...

    def pull(self, name: str) -> None: ...

    def import_image(self, name: str, filesystem: IO[bytes]) -> None: ...

    def build(self, name: str, context: IO[bytes], base: str) -> Iterator[str]:
        """Builds the `Containerfile` in a tar archive, and yields the engine's log."""

    def create(self, spec: ContainerSpec) -> str: ...

    def attach(self, container: str) -> Attachment:
        """Works before `start`, and again after an earlier attachment has closed."""

    def start(self, container: str) -> None: ...

    def state(self, container: str) -> ContainerState | None: ...

    def remove(self, container: str) -> None:
        """Kills and removes a container, given by id or name. One that is gone is no error."""

    def containers(self, home: str) -> dict[str, str]:
        """The ids of a home's containers, running or not, by `ContainerSpec.name`."""

    def close(self) -> None: ...


def container_name(name: str) -> str:
    return f"orchestrator-{name}"


def log_lines(entries: Iterable[dict[str, Any]]) -> Iterator[str]:
    """Engines report a failed pull or build inside a response that began as a success."""
    for entry in entries:
        if entry.get("error"):
            raise EngineRefused(entry["error"].strip())
        if line := entry.get("stream", "").strip():
            yield line


def unavailable(engine: str, url: str, error: BaseException) -> EngineUnavailable:
    while cause := error.__cause__ or error.__context__:
        error = cause
    reason = getattr(error, "strerror", None) or error
    return EngineUnavailable(f"{engine} does not answer at {url} ({reason}).")
