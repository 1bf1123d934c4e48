"""Reads a container's outputs as untrusted bytes: capped, validated, and with no link followed."""

import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from orchestrator.core.faults import SandboxFault
from sandbox_runtime.protocol import frames, layout
from sandbox_runtime.protocol.records import MEGABYTE

LOG_TAIL_BYTES = 16_384
_decode_verdict = msgspec.json.Decoder(frames.Verdict).decode


class Outputs:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def has(self, name: str) -> bool:
        return os.path.lexists(self.folder / name)

    def verdict(self) -> frames.Verdict | None:
        if not self.has(layout.VERDICT_FILE):
            return None
        file, size = self._open(layout.VERDICT_FILE, frames.MAX_FRAME_BYTES)
        try:
            with file:
                return _decode_verdict(file.read(size).decode())
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            message = f"The container's verdict is malformed: {str(error)[:200]}"
            raise SandboxFault("protocol", message) from None

    def logs(self) -> str:
        with suppress(SandboxFault):
            file, size = self._open(layout.LOG_FILE, 2 * layout.MAX_LOG_BYTES)
            with file:
                file.seek(max(0, size - LOG_TAIL_BYTES))
                return file.read(LOG_TAIL_BYTES).decode(errors="replace")
        return ""

    def copy(self, name: str, target: Path) -> None:
        file, left = self._open(name, layout.MAX_DATA_BYTES)
        with file, target.open("wb") as copy:
            while chunk := file.read(min(left, MEGABYTE)):
                left -= copy.write(chunk)

    def _open(self, name: str, max_bytes: int) -> tuple[BinaryIO, int]:
        try:
            fd = os.open(self.folder / name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        except OSError as error:
            message = f"The container's {name} cannot be read: {error.strerror}."
            raise SandboxFault("protocol", message) from None
        status = os.fstat(fd)
        if not stat.S_ISREG(status.st_mode) or status.st_size > max_bytes:
            os.close(fd)
            limit = max_bytes // MEGABYTE
            message = f"The container's {name} is not a plain file of at most {limit} MB."
            raise SandboxFault("protocol", message)
        return os.fdopen(fd, "rb"), status.st_size
