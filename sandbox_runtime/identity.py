"""The uids of one container."""

import os
from typing import NamedTuple

_LOWEST = 2_000
_HIGHEST = 2_000_000_000


class Uids(NamedTuple):
    app: int
    kernel: int
    kernel_template: int


def allot() -> Uids:
    """Uids that no other live container has, so that per-uid allowances couple no episodes.

    Linux numbers live pid namespaces uniquely and densely, which needs no coordination.
    """
    with open("/proc/self/uid_map") as ranges:
        top = min(
            _HIGHEST, max(int(first) + int(size) for first, _, size in map(str.split, ranges))
        )
    slots = min((top - _LOWEST) // 3, 1 << 22)
    if slots < 1:
        raise SystemExit("The container has too few uids. Give your user a range in /etc/subuid.")
    first = top - 3 * (1 + os.stat("/proc/self/ns/pid").st_ino % slots)
    return Uids(first, first + 1, first + 2)


def become(*, real: int, effective: int, groups: list[int]) -> None:
    """Leaves root, and with it every capability."""
    os.setgroups(groups)
    os.setresgid(effective, effective, effective)
    os.setresuid(real, effective, real)
