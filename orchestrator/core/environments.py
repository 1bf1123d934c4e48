"""Environments as files. The controller reads their manifests, and never imports their code."""

import hashlib
import os
import re
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec

from orchestrator import user_files
from orchestrator.errors import Conflict, InvalidEnvironment, InvalidInput, NotFound
from orchestrator.home import Home, shipped
from orchestrator.operations import parse
from sandbox_runtime.protocol import layout
from sandbox_runtime.protocol.names import unknown
from sandbox_runtime.protocol.records import MEGABYTE, Limits

MANIFEST = "environment.toml"
NAME_PATTERN = r"^[a-z0-9][a-z0-9_-]{0,63}\Z"
MAX_FILES = 10_000
MAX_BYTES = 256 * MEGABYTE
_DIGEST = re.compile(r"[0-9a-f]{64}")


class Manifest(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: Annotated[str, msgspec.Meta(pattern=NAME_PATTERN)]
    version: str
    description: str = ""
    imports: tuple[str, ...] | None = None
    limits: Limits = Limits()


class Environment(NamedTuple):
    """A copy in the home, named by its content, so an edit never reaches a running episode."""

    manifest: Manifest
    digest: str
    folder: Path


class Environments:
    def __init__(self, home: Home, *, paths_allowed: bool) -> None:
        self._home = home
        self._paths_allowed = paths_allowed
        self._copies = home.folder("environments")
        self._added = home.folder("added")
        self._built_in = _by_name(shipped("environments"))
        self._seen: dict[Path, tuple[object, Environment]] = {}

    def folders(self) -> dict[str, Path]:
        return _by_name(self._added) | self._built_in

    def add(self, name: str, folder: Path) -> None:
        if not re.match(NAME_PATTERN, name):
            raise InvalidInput("A name has lower-case letters, digits, hyphens and underscores.")
        if name in self._built_in:
            raise Conflict(f"{name} is built in. Choose another name.")
        self._copy(folder)
        with self._home.lock("added"):
            (self._added / name).unlink(missing_ok=True)
            (self._added / name).symlink_to(folder.resolve())

    def get(self, name: str) -> Environment:
        folder = self._built_in.get(name) or self.folders().get(name)
        if not folder and self._paths_allowed and os.path.isdir(os.path.expanduser(name)):
            folder = Path(name).expanduser().absolute()
        if not folder:
            raise NotFound(unknown("environment", name, self.folders()))
        files = _files(folder)
        stamp = [(path, s.st_ino, s.st_size, s.st_ctime_ns) for path, s in files.items()]
        if folder not in self._seen or self._seen[folder][0] != stamp:
            self._seen[folder] = stamp, self._copy(folder)
        return self._seen[folder][1]

    def with_digest(self, digest: str) -> Environment | None:
        if not _DIGEST.fullmatch(digest) or not (folder := self._copies / digest).exists():
            return None
        return Environment(read_manifest(folder), digest, folder)

    def _copy(self, source: Path) -> Environment:
        manifest = read_manifest(source)
        try:
            contents = {path: (source / path).read_bytes() for path in sorted(_files(source))}
        except OSError as error:
            raise InvalidEnvironment(
                f"{error.filename} cannot be read: {error.strerror}."
            ) from None
        digest = hashlib.sha256()
        for path, content in contents.items():
            digest.update(os.fsencode(path) + b"\0" + hashlib.sha256(content).digest())
        folder = self._copies / digest.hexdigest()
        with made_once(self._home, folder) as draft:
            for path, content in contents.items() if draft else ():
                assert draft
                (draft / path).parent.mkdir(parents=True, exist_ok=True)
                (draft / path).write_bytes(content)
        return Environment(manifest, folder.name, folder)


@contextmanager
def made_once(home: Home, folder: Path) -> Iterator[Path | None]:
    """Yields a draft to fill, or `None` if the folder exists. It appears whole or not at all."""
    with home.lock(str(folder)):
        if folder.exists():
            yield None
            return
        draft = folder.with_suffix(".draft")
        shutil.rmtree(draft, ignore_errors=True)
        try:
            draft.mkdir()
            yield draft
            for path in (draft, *draft.rglob("*")):
                path.chmod(layout.FOLDER_MODE if path.is_dir() else layout.FILE_MODE)
            draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    try:
        fields = user_files.parse_toml(user_files.read_text(path), path)
    except InvalidInput as error:
        raise InvalidEnvironment(str(error)) from None
    try:
        parse(Limits, fields.get("limits", {}), noun="limit")
        return parse(Manifest, fields, noun="key")
    except InvalidInput as error:
        raise InvalidEnvironment(f"{path}: {error}") from None


def _by_name(parent: Path) -> dict[str, Path]:
    return {folder.name: folder for folder in sorted(parent.iterdir()) if folder.is_dir()}


def _files(root: Path) -> dict[str, os.stat_result]:
    files, folders, size = {}, [""], 0
    while folders:
        prefix = folders.pop()
        for entry in list(os.scandir(f"{root}/{prefix}")):
            if entry.name.startswith(".") or entry.name == "__pycache__":
                continue
            status = entry.stat(follow_symlinks=False)
            if stat.S_ISDIR(status.st_mode):
                folders.append(f"{prefix}{entry.name}/")
            elif stat.S_ISREG(status.st_mode):
                files[prefix + entry.name] = status
                size += status.st_size
            else:  # a link could carry any file of the host into the container
                raise InvalidEnvironment(f"{entry.path} is not a plain file. Copy it in instead.")
            if len(files) + len(folders) > MAX_FILES or size > MAX_BYTES:
                limit = f"{MAX_FILES} files or {MAX_BYTES // MEGABYTE} MB"
                raise InvalidEnvironment(f"{root} holds more than {limit}.")
    return files
