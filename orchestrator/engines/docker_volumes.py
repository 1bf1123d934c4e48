"""Serves an image's hot folders from volumes, where the storage driver shares no file cache.

Under fuse-overlayfs each container reads Python through FUSE, and keeps its own copy in memory.
"""

import secrets
import threading
from typing import Any

from orchestrator.engines.engine import ContainerSpec

SLOW_DRIVERS = ("fuse-overlayfs", "vfs")
LABEL = "sandbox-orchestrator.volumes"


class SharedVolumes:
    def __init__(self, api: Any) -> None:
        self._api = api
        self._prefixes: dict[str, str | None] = {}
        self._lock = threading.Lock()

    def binds(self, spec: ContainerSpec) -> list[str]:
        if not spec.shared:
            return []
        with self._lock:
            if spec.image not in self._prefixes:
                slow = self._api.info()["Driver"] in SLOW_DRIVERS
                self._prefixes[spec.image] = self._filled(spec) if slow else None
        prefix = self._prefixes[spec.image]
        return _binds(prefix, spec) if prefix else []

    def _filled(self, spec: ContainerSpec) -> str:
        """Docker fills new volumes as it creates a container. A marker then names the full ones."""
        marker = f"sandbox-orchestrator-{spec.image.rpartition(':')[2][:16]}"
        found = self._api.volumes({"name": marker, "label": LABEL})["Volumes"]
        if found:
            return str(found[0]["Labels"][LABEL])
        prefix = f"{marker}-{secrets.token_hex(4)}"
        host = {"Binds": _binds(prefix, spec)}
        config = {"Image": spec.image, "Labels": spec.labels, "HostConfig": host}
        self._api.remove_container(self._api.create_container_from_config(config))
        return str(self._api.create_volume(marker, labels={LABEL: prefix})["Labels"][LABEL])


def _binds(prefix: str, spec: ContainerSpec) -> list[str]:
    return [f"{prefix}{folder.replace('/', '-')}:{folder}:ro" for folder in spec.shared]
