"""What the kernel holds that a forked copy would share with it."""

import os
import sys
from contextlib import suppress

from sandbox_runtime.messages import Holdings
from sandbox_runtime.protocol import layout

_SCRATCH_DEVICES = {os.stat(root).st_dev for root in layout.AGENT_WRITABLE if os.path.isdir(root)}


def descriptors() -> list[int]:
    return [int(name) for name in os.listdir("/proc/self/fd")]


def survey() -> Holdings:
    """Scratch files are restored by name. Nameless ones and shared memory cannot be."""
    held = []
    targets: list[int | str] = [*descriptors(), "."]
    for target in targets:
        with suppress(OSError):
            if (status := os.stat(target)).st_dev in _SCRATCH_DEVICES:
                held.append(status)
    copyable = all(status.st_nlink for status in held) and not _shares_memory()
    return Holdings([status.st_ino for status in held], copyable)


def _shares_memory() -> bool:
    if "mmap" not in sys.modules and "_multiprocessing" not in sys.modules:
        return False
    with open("/proc/self/maps", errors="replace") as maps:
        return any(" rw-s " in line and line.endswith("(deleted)\n") for line in maps)
