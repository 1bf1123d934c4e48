"""Saves, restores and wipes the folders that an agent can write. Its processes must be stopped.

The supervisor cannot override file modes, so it does this under the uid that owns the files.
"""

import itertools
import os
import stat
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from sandbox_runtime.protocol import layout

MAX_ENTRIES = 10_000
MAX_PATH_CHARACTERS = 900  # even at four bytes each, a child's path stays under PATH_MAX
ROOTS = [root for root in layout.AGENT_WRITABLE if os.path.isdir(root)]
_TMPFS = [root for root in ROOTS if root != "/dev/mqueue"]


class Entry(NamedTuple):
    mode: int
    modified_ns: int
    content: bytes
    inode: int


Files = dict[str, Entry]


def is_crowded() -> bool:
    """A tmpfs's size does not count its inodes, which cost memory and time to remove."""
    return any((fs := os.statvfs(root)).f_files - fs.f_ffree > MAX_ENTRIES for root in _TMPFS)


def save(uid: int, previous: Files, max_bytes: int) -> Files | None:
    """The files, sharing unchanged content with `previous`; `None` if they cannot be kept."""
    files: Files = {}
    folders = list(ROOTS)
    with _acting_as(uid), suppress(OSError):
        while folders:
            for path, status in _owned(folders.pop(), uid):
                max_bytes -= status.st_size if stat.S_ISREG(status.st_mode) else 0
                if max_bytes < 0 or len(files) > MAX_ENTRIES or len(path) > MAX_PATH_CHARACTERS:
                    return None
                if stat.S_ISREG(status.st_mode) and status.st_nlink > 1:
                    return None
                content = b""
                if stat.S_ISDIR(status.st_mode):
                    folders.append(path)
                elif stat.S_ISLNK(status.st_mode):
                    content = os.readlink(os.fsencode(path))
                else:
                    with open(path, "rb", opener=_without_links) as file:
                        content = file.read()
                if path in previous and previous[path].content == content:
                    content = previous[path].content
                files[path] = Entry(status.st_mode, status.st_mtime_ns, content, status.st_ino)
        return files
    return None


def restore(uid: int, files: Files, held: Collection[int] = ()) -> None:
    """Rewrites files in place, so that the inodes which a paused kernel has `held` stay valid.

    Raises `OSError` if one of those has gone, or if there is no room.
    """
    with _acting_as(uid):
        _clear_all_but(uid, files)
        for path, entry in files.items():
            if entry.inode in held and os.lstat(path).st_ino != entry.inode:
                raise FileNotFoundError(path)
        for path, (mode, _, content, _) in files.items():
            if stat.S_ISDIR(mode):
                os.makedirs(path, exist_ok=True)
            elif stat.S_ISLNK(mode):
                os.symlink(content, path)
            else:
                with open(path, "wb", opener=_without_links) as file:
                    file.write(content)
        for path, (mode, modified_ns, _, _) in reversed(files.items()):
            if not stat.S_ISLNK(mode):
                os.utime(path, ns=(modified_ns, modified_ns))
                os.chmod(path, stat.S_IMODE(mode))


def is_empty() -> bool:
    return not any(map(os.listdir, ROOTS))


def _clear_all_but(uid: int, files: Files) -> None:
    for root in ROOTS:
        folders = [root]
        while folders:
            for path, status in _owned(folders.pop(), uid):
                kind = stat.S_IFMT(status.st_mode)
                kept = path in files and stat.S_IFMT(files[path].mode) == kind
                if kept and kind == stat.S_IFDIR:
                    os.chmod(path, 0o700)
                    folders.append(path)
                elif kept and kind == stat.S_IFREG and status.st_nlink == 1:
                    os.chmod(path, 0o600)
                    os.truncate(path, 0)
                elif kind == stat.S_IFDIR:
                    _remove_tree(path, root)
                else:
                    os.unlink(path)


def _remove_tree(top: str, root: str) -> None:
    """Moves each subfolder up to the root instead of descending, so no depth is too great."""
    prefix = f"{root}/{os.urandom(8).hex()}"
    names = (f"{prefix}-{number}" for number in itertools.count())
    os.chmod(top, 0o700)
    folders = [top]
    while folders:
        folder = folders.pop()
        for entry in list(os.scandir(folder)):
            if entry.is_dir(follow_symlinks=False):
                os.chmod(entry.path, 0o700)
                folders.append(next(names))
                os.rename(entry.path, folders[-1])
            else:
                os.unlink(entry.path)
        os.rmdir(folder)


def _owned(folder: str, uid: int) -> list[tuple[str, os.stat_result]]:
    entries = [(entry.path, entry.stat(follow_symlinks=False)) for entry in os.scandir(folder)]
    return [(path, status) for path, status in entries if status.st_uid == uid]


def _without_links(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)


@contextmanager
def _acting_as(uid: int) -> Iterator[None]:
    own_group = os.getegid()
    os.setegid(uid)
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(own_group)
