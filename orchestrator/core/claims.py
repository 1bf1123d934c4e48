"""A sandbox's folder in the home. Whoever holds its lock owns the container.

The lock ends with its process, however that ends, so a free folder has no live owner.
"""

import fcntl
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from orchestrator.core.outputs import Outputs
from orchestrator.home import Home


class Claim:
    def __init__(self, folder: Path, lock: int | None) -> None:
        self.name = folder.name
        self.outputs = Outputs(folder / "outputs")
        self._folder, self._lock = folder, lock

    def release(self) -> None:
        lock, self._lock = self._lock, None
        if lock is not None:
            fcntl.flock(lock, fcntl.LOCK_UN)  # a forked process may share the descriptor
            os.close(lock)

    def discard(self) -> None:
        with suppress(RecursionError):
            shutil.rmtree(self._folder, ignore_errors=True)
        self.release()


class Claims:
    def __init__(self, home: Home) -> None:
        self._root = home.folder("sandboxes")
        self._wishes = home.folder("wanted")

    def new(self) -> Claim:
        # Host paths show in the container's mount table, so the name says nothing.
        folder = self._root / secrets.token_hex(8)
        with self._locked_root(fcntl.LOCK_SH):
            folder.mkdir(0o700)
            claim = self.take(folder.name)
        assert claim
        try:
            claim.outputs.folder.mkdir()
            claim.outputs.folder.chmod(0o777)  # root in the container cannot override modes
        except OSError:
            claim.discard()
            raise
        return claim

    def take(self, name: str) -> Claim | None:
        """Returns `None` if it has an owner. A folder that is gone has none."""
        folder = self._root / name
        try:
            lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        except FileNotFoundError:
            return Claim(folder, None)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(lock)
            return None
        return Claim(folder, lock)

    def names(self) -> list[str]:
        """Leaves out none that is locked, and lists none that is about to be."""
        with self._locked_root(fcntl.LOCK_EX):
            return os.listdir(self._root)

    def ask_for(self, name: str) -> None:
        """Asks the owner to let go once it is idle."""
        with suppress(OSError):
            (self._wishes / name).touch()

    def withdraw(self, name: str) -> None:
        (self._wishes / name).unlink(missing_ok=True)

    def asked_for(self) -> list[str]:
        return os.listdir(self._wishes)

    @contextmanager
    def _locked_root(self, mode: int) -> Iterator[None]:
        root = os.open(self._root, os.O_RDONLY)
        try:
            fcntl.flock(root, mode)
            yield
        finally:
            os.close(root)
