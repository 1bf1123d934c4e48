"""The folder that holds all state, and the locks by which processes share it."""

import fcntl
import hmac
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from orchestrator.errors import StorageFailed

API_KEY_FILE = "api-key"


def shipped(name: str) -> Path:
    """A folder that comes with the product: inside the wheel, or at the top of a checkout."""
    package = Path(__file__).parent
    in_wheel = package / "shipped" / name
    return in_wheel if in_wheel.exists() else package.parent / name


class Home:
    def __init__(self, path: Path) -> None:
        self.path = path

    def folder(self, name: str) -> Path:
        """Closed to other users, whatever the mode of the home itself."""
        folder = self.path / name
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            message = f"{folder} cannot be made: {error.strerror}. Set ORCHESTRATOR_HOME."
            raise StorageFailed(message) from None
        return folder

    @cached_property
    def id(self) -> str:
        """Labels this home's containers. A copy of a home elsewhere has another."""
        return self.sign(f"home:{self.path.resolve()}")[:16]

    def sign(self, text: str) -> str:
        return hmac.new(self._secret, text.encode(errors="replace"), "sha256").hexdigest()

    def api_key(self) -> str:
        return self._kept(API_KEY_FILE)

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        """Excludes other threads and processes, and is released even by SIGKILL."""
        path = self.folder("locks") / hmac.new(b"", name.encode(), "sha256").hexdigest()
        while True:
            with path.open("ab") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                if os.fstat(file.fileno()).st_nlink:  # else its last holder has removed it
                    try:
                        yield
                    finally:
                        path.unlink(missing_ok=True)
                    return

    @cached_property
    def _secret(self) -> bytes:
        return self._kept("secret").encode()

    def _kept(self, name: str) -> str:
        path = self.path / name
        if not path.exists():
            with self.lock(name):
                if not path.exists():
                    draft = self.folder("locks") / f"{name}.new"
                    draft.touch(0o600)
                    draft.write_text(secrets.token_urlsafe(32))
                    draft.replace(path)
        return path.read_text().strip()
