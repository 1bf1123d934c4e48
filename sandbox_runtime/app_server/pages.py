"""A copy-on-write SQLite file: the shared base, read-only, under a dict of changed pages."""

import os

import apsw

from sandbox_runtime.protocol.records import MEGABYTE

PAGE_BYTES = 4096
MAX_GROWTH_BYTES = 64 * MEGABYTE
Pages = dict[int, bytes]


class _File:
    """The file interface that APSW asks of a VFS. One connection owns it, so it needs no locks."""

    def __init__(self, base: int, pages: Pages) -> None:
        self._base = base
        self._pages = pages
        self._size = max(os.fstat(base).st_size, (max(pages, default=-1) + 1) * PAGE_BYTES)

    def xRead(self, amount: int, offset: int) -> bytes:
        number, start = divmod(offset, PAGE_BYTES)
        if page := self._pages.get(number):
            return page[start : start + amount]
        return os.pread(self._base, amount, offset)

    def xWrite(self, data: bytes, offset: int) -> None:
        self._pages[offset // PAGE_BYTES] = bytes(data)
        self._size = max(self._size, offset + PAGE_BYTES)

    def xTruncate(self, size: int) -> None:
        for number in range(size // PAGE_BYTES, self._size // PAGE_BYTES):
            self._pages.pop(number, None)
        self._size = size

    def xFileSize(self) -> int:
        return self._size

    def xSectorSize(self) -> int:
        return PAGE_BYTES

    def _no(self, *_: int) -> bool:
        return False

    def _nothing(self, *_: int) -> None:
        pass

    xCheckReservedLock = xDeviceCharacteristics = xFileControl = _no
    xLock = xUnlock = xSync = xClose = _nothing


class Overlay(apsw.VFS):
    def __init__(self, path: str) -> None:
        super().__init__("overlay", "")
        self._base = os.open(path, os.O_RDONLY)
        self._max_pages = (os.fstat(self._base).st_size + MAX_GROWTH_BYTES) // PAGE_BYTES
        self._opening: Pages = {}

    def connect(self, pages: Pages) -> apsw.Connection:
        """A connection whose writes go into `pages`."""
        self._opening = pages
        connection = apsw.Connection("/overlay", vfs="overlay")
        connection.execute(
            "PRAGMA locking_mode=EXCLUSIVE; PRAGMA journal_mode=MEMORY; PRAGMA synchronous=OFF;"
            f"PRAGMA temp_store=MEMORY; PRAGMA max_page_count={self._max_pages}"
        ).fetchall()
        # Signal handlers run only between bytecodes, so a long query must come up for air.
        connection.set_progress_handler(lambda: False, 100_000)
        return connection

    def xOpen(self, name: object, flags: list[int]) -> _File:  # type: ignore[override]
        flags[1] = flags[0]
        return _File(self._base, self._opening)

    def xAccess(self, pathname: str, flags: int) -> bool:
        return False
