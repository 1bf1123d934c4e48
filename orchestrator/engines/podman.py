"""Podman, through the `podman` package's client for the native API."""

import json
import resource
from collections.abc import Callable, Iterator
from typing import IO, Any

from podman.api import APIClient
from podman.errors import APIError, NotFound

from orchestrator.engines import engine
from orchestrator.engines.attachment import Attachment
from orchestrator.engines.engine import ContainerSpec, ContainerState, EngineRefused
from sandbox_runtime.protocol import layout

API_VERSION = "4.0.0"
_JSON = {"Content-Type": "application/json"}
_TAR = {"Content-Type": "application/x-tar"}
_GONE = ("no such container", "container has already been removed")


def _rlimits() -> dict[str, int]:
    """Podman's defaults can exceed the hard limits, and then no container starts."""
    wanted = {"nofile": (resource.RLIMIT_NOFILE, 4096), "nproc": (resource.RLIMIT_NPROC, 32_768)}
    limits = {}
    for name, (kind, most) in wanted.items():
        hard = resource.getrlimit(kind)[1]
        limits[name] = most if hard == resource.RLIM_INFINITY else min(hard, most)
    return limits


class Podman:
    kind = "podman"

    def __init__(self, url: str, revive: Callable[[], bool] = lambda: False) -> None:
        """`revive` starts the service again if it is ours and has stopped for being idle."""
        self.url = url
        self._revive = revive
        self._api = APIClient(
            url, API_VERSION, timeout=engine.BUILD_SECONDS, max_pool_size=engine.MAX_CONNECTIONS
        )
        about = self._call("get", "version").json()
        self.version: str = about["Version"]
        self.architecture: str = about["Arch"]

    def image_id(self, name: str) -> str | None:
        found = self._call("get", f"images/{name}/json", may_be_missing=True)
        return None if found is None else f"sha256:{found.json()['Id']}"

    def pull(self, name: str) -> None:
        list(self._log(self._call("post", "images/pull", params={"reference": name}, stream=True)))

    def import_image(self, name: str, filesystem: IO[bytes]) -> None:
        self._call(
            "post", "images/import", params={"reference": name}, data=filesystem, headers=_TAR
        )

    def build(self, name: str, context: IO[bytes], base: str) -> Iterator[str]:
        parameters = {
            "t": name,
            "dockerfile": "Containerfile",
            "buildargs": json.dumps({"BASE": base}),
            "nsoptions": json.dumps([{"Name": "network", "Host": False, "Path": "none"}]),
            "networkmode": 1,
            "ulimits": json.dumps([f"{kind}={most}:{most}" for kind, most in _rlimits().items()]),
            "forcerm": True,
        }
        return self._log(
            self._call("post", "build", params=parameters, data=context, headers=_TAR, stream=True)
        )

    def create(self, spec: ContainerSpec) -> str:
        mounts = [
            {"type": "bind", "source": str(m.source), "destination": m.target, "options": m.options}
            for m in spec.mounts
        ]
        scratch = {
            "source": "tmpfs",
            "destination": layout.SCRATCH,
            "options": spec.scratch_options,
        }
        config = {
            "name": spec.container_name,
            "image": spec.image,
            "command": spec.command,
            "labels": spec.labels,
            "stdin": True,
            # Without a terminal, conmon closes the container's input at the first detach.
            "terminal": True,
            "netns": {"nsmode": "none"},
            "ipcns": {"nsmode": "private"},
            "pidns": {"nsmode": "private"},
            "httpproxy": False,
            "env_host": False,
            "init": False,
            "systemd": "false",
            "read_only_filesystem": True,
            "read_write_tmpfs": False,
            "cap_drop": ["ALL"],
            "cap_add": engine.CAPABILITIES,
            "no_new_privileges": True,
            "resource_limits": {
                "memory": {"limit": spec.memory_bytes, "swap": spec.memory_bytes},
                "pids": {"limit": spec.pids},
                "cpu": {"period": engine.CPU_PERIOD, "quota": round(spec.cpus * engine.CPU_PERIOD)},
            },
            "r_limits": [{"type": k, "soft": n, "hard": n} for k, n in _rlimits().items()],
            "shm_size": layout.SHARED_MEMORY_BYTES,
            "mounts": [*mounts, {"type": "tmpfs", **scratch}],
            "log_configuration": {"driver": "none"},
            "oci_runtime": spec.runtime,
        }
        created = self._call("post", "containers/create", data=json.dumps(config), headers=_JSON)
        return str(created.json()["Id"])

    def attach(self, container: str) -> Attachment:
        response = self._call(
            "post",
            f"containers/{container}/attach",
            params=engine.ATTACH_PARAMETERS | {"detachKeys": ""},
            headers={"Connection": "Upgrade", "Upgrade": "tcp"},
            stream=True,
        )
        try:
            return Attachment(response.raw.connection.sock.fileno(), multiplexed=False)
        finally:
            response.close()

    def start(self, container: str) -> None:
        self._call("post", f"containers/{container}/start")

    def state(self, container: str) -> ContainerState | None:
        found = self._call("get", f"containers/{container}/json", may_be_missing=True)
        return None if found is None else ContainerState.of(found.json())

    @engine.retry_removal
    def remove(self, container: str) -> None:
        parameters = {"force": True, "timeout": 0, "v": True}
        self._call("delete", f"containers/{container}", params=parameters, may_be_missing=True)

    def containers(self, home: str) -> dict[str, str]:
        filters = json.dumps({"label": [f"{engine.HOME_LABEL}={home}"]})
        found = self._call("get", "containers/json", params={"all": True, "filters": filters})
        return {one["Labels"][engine.NAME_LABEL]: one["Id"] for one in found.json()}

    def close(self) -> None:
        self._api.close()

    def _call(self, method: str, path: str, *, may_be_missing: bool = False, **options: Any) -> Any:
        try:
            response = getattr(self._api, method)(path, **options)
        except APIError as error:
            if self._revive():
                return self._call(method, path, may_be_missing=may_be_missing, **options)
            raise engine.unavailable("Podman", self.url, error) from None
        try:
            response.raise_for_status()
        except APIError as error:
            # In the middle of a removal, a missing container is reported as a server error.
            if may_be_missing and (isinstance(error, NotFound) or error.args[0] in _GONE):
                return None
            raise EngineRefused(f"Podman: {error.explanation}") from None
        return response

    def _log(self, response: Any) -> Iterator[str]:
        return engine.log_lines(json.loads(line) for line in response.iter_lines() if line)
