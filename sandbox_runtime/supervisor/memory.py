"""The container's use of memory, under cgroup v2, cgroup v1 or gVisor."""

import os
from contextlib import suppress

from sandbox_runtime.protocol import layout
from sandbox_runtime.protocol.records import Limits
from sandbox_runtime.supervisor import outputs

_CGROUP = "/sys/fs/cgroup"
CHECK_SECONDS = 0.05


class Gauge:
    """Notices low memory ahead of the system's killer, which may take the whole container.

    A file in the outputs says so meanwhile, because not every engine reports such a kill.
    """

    def __init__(self, limits: Limits) -> None:
        self._most_bytes = layout.container_bytes(limits) - layout.TRUSTED_BYTES // 2
        self.was_low = False

    def is_low(self) -> bool:
        low = _bytes_in_use() > self._most_bytes
        if low and not self.was_low:
            outputs.publish(layout.PRESSURE_FILE, [], 0)
        elif self.was_low and not low:
            os.unlink(outputs.path(layout.PRESSURE_FILE))
        self.was_low = low
        return low


def note_survival() -> None:
    """An engine's out-of-memory flag stays set, and must not explain a later death."""
    if kills():
        outputs.publish(layout.SURVIVED_FILE, [], 0)


def kills() -> int:
    """How many processes have been killed for lack of memory."""
    counters = _counters(f"{_CGROUP}/memory.events", f"{_CGROUP}/memory/memory.oom_control")
    return counters.get("oom_kill", 0)


def _bytes_in_use() -> int:
    """What cannot be reclaimed."""
    if stat := _counters(f"{_CGROUP}/memory.stat", f"{_CGROUP}/memory/memory.stat"):
        return stat.get("anon", stat.get("rss", 0)) + stat.get("shmem", 0)
    return _counters("/proc/meminfo")["AnonPages:"] * 1024  # gVisor's is the container's own


def _counters(*paths: str) -> dict[str, int]:
    for path in paths:
        with suppress(OSError), open(path) as file:
            return {name: int(value) for name, value, *_ in map(str.split, file)}
    return {}
