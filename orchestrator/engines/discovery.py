"""Finds the engine that answers."""

import os
import shutil
import threading
from collections.abc import Iterator

from orchestrator.engines.engine import Engine
from orchestrator.engines.podman_service import PodmanService
from orchestrator.errors import EngineUnavailable
from orchestrator.settings import Settings


class Engines:
    """Connects on first use. An episode stays with the engine that it started on."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._service = PodmanService(settings.runtime)
        self._plain_service = PodmanService(None)
        self._connected: dict[tuple[str, str], Engine] = {}
        self._default: Engine | None = None
        self._lock = threading.RLock()

    @property
    def default(self) -> Engine:
        with self._lock:
            self._default = self._default or self._discover()
            return self._default

    @property
    def builder(self) -> Engine:
        """A service that runs gVisor cannot build. Podman's services share their images."""
        if self._settings.uses_gvisor and self.default.url == self._service.url:
            return self.at("podman", self._plain_service.url)
        return self.default

    def at(self, kind: str, url: str) -> Engine:
        with self._lock:
            if (kind, url) not in self._connected:
                self._connected[kind, url] = self._connect(kind, url)
            return self._connected[kind, url]

    def close(self) -> None:
        for engine in self._connected.values():
            engine.close()

    def _discover(self) -> Engine:
        failures = []
        for kind, url in self._candidates():
            try:
                return self.at(kind, url)
            except EngineUnavailable as error:
                failures.append(str(error))
        advice = "Start Docker, or install Podman from your system's packages."
        raise EngineUnavailable(" ".join(["No container engine answers.", *failures, advice]))

    def _candidates(self) -> Iterator[tuple[str, str]]:
        wanted = self._settings.engine
        if self._settings.engine_url:
            yield "docker" if wanted == "auto" else wanted, self._settings.engine_url
            return
        if wanted != "podman":
            from orchestrator.engines import docker

            yield "docker", docker.configured_url()
        if wanted != "docker":
            if url := os.environ.get("CONTAINER_HOST"):
                yield "podman", url
            usual = f"{os.environ.get('XDG_RUNTIME_DIR', '/run')}/podman/podman.sock"
            if os.path.exists(usual):
                yield "podman", f"unix://{usual}"
            if shutil.which("podman"):
                yield "podman", self._service.url

    def _connect(self, kind: str, url: str) -> Engine:
        """Each client takes tens of milliseconds to import, so only the one in use is loaded."""
        if not url.startswith("unix://"):
            message = f"The engine at {url} is not on a local socket, so it cannot mount the home."
            raise EngineUnavailable(message)
        if kind == "docker":
            from orchestrator.engines.docker import Docker

            if not (docker := Docker(url)).is_podman:
                return docker
            docker.close()
        from orchestrator.engines.podman import Podman

        for service in (self._service, self._plain_service):
            if url == service.url:
                service.ensure()
                return Podman(url, service.ensure)
        return Podman(url)
