"""The kernel's output pipe and API socket, which agent code is free to close or replace."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sandbox_runtime.kernel.apis import Door


class Connection:
    def __init__(self, door: Door) -> None:
        self._door = door
        self._inodes: dict[int, int] = {}

    def replace(self, output_fd: int, api_fd: int) -> None:
        for fd in self._still_ours():
            os.close(fd)
        self._door.open(api_fd)
        self._output_fd = output_fd
        self._inodes = {fd: os.fstat(fd).st_ino for fd in (output_fd, api_fd)}
        self.mend()

    def mend(self) -> bool:
        """Undoes what a cell did to its standard streams. Returns whether all is as it was."""
        try:
            os.fstat(0)
        except OSError:
            os.open(os.devnull, os.O_RDWR)
        intact = len(self._still_ours()) == len(self._inodes)
        # Even if not, 1 and 2 must be taken, or the new descriptors would land there.
        for standard in (1, 2):
            os.dup2(self._output_fd if intact else 0, standard)
        return intact

    @contextmanager
    def keeping_room(self) -> Iterator[None]:
        """New descriptors must fit even after a cell that took all it could."""
        spares = os.dup(0), os.dup(0)
        yield
        for spare in spares:
            with suppress(OSError):
                os.close(spare)

    def _still_ours(self) -> list[int]:
        ours = []
        for fd, inode in self._inodes.items():
            with suppress(OSError):
                if os.fstat(fd).st_ino == inode:
                    ours.append(fd)
        return ours
