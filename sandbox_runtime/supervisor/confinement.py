"""Reads back the limits that the engine was asked for."""

import ctypes
import os
import stat
from contextlib import suppress

from sandbox_runtime.protocol import layout
from sandbox_runtime.protocol.frames import Confinement

_PR_GET_NO_NEW_PRIVS = 39


def observe() -> Confinement:
    cgroup = {}
    for name in layout.CGROUP_FILES:
        with suppress(OSError):
            cgroup[name] = _read(f"/sys/fs/cgroup/{name}").strip()
    status = dict(line.partition(":")[::2] for line in _read("/proc/self/status").splitlines())
    mounts = map(str.split, _read("/proc/self/mounts").splitlines())
    modes = {point: options.split(",")[0] for _, point, _, options, *_ in mounts}
    modes.pop(layout.OUTPUTS, None)
    scratch = os.statvfs(layout.SCRATCH)
    return Confinement(
        cgroup=cgroup,
        interfaces=_interfaces_in_use(),
        writable=[point for point, mode in modes.items() if mode != "ro" and _matters(point)],
        scratch_bytes=scratch.f_blocks * scratch.f_frsize,
        capabilities=int(status["CapBnd"], 16),
        no_new_privileges=ctypes.CDLL(None).prctl(_PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1,
    )


def _read(path: str) -> str:
    with open(path) as file:
        return file.read()


def _interfaces_in_use() -> list[str]:
    """Some kernels put idle tunnel devices in every namespace. Those are down."""
    names = [line.partition(":")[0].strip() for line in _read("/proc/net/dev").splitlines()[2:]]
    return [name for name in names if not _is_down(name)]


def _is_down(interface: str) -> bool:
    with suppress(OSError):
        return not int(_read(f"/sys/class/net/{interface}/flags"), 16) & 1
    return False


def _matters(mount: str) -> bool:
    """Whether it must be read-only. The likes of /proc and /dev are closed by their modes."""
    with suppress(OSError):
        if stat.S_ISDIR(mode := os.stat(mount).st_mode) and mode & stat.S_IWOTH:
            return True
    return mount in ("/", layout.ENVIRONMENT, layout.DATA)
