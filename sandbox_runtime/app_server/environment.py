"""Loads an environment's folder: `apps`, `data` and `tasks`, each a module or a package."""

import importlib
import marshal
import os
import sys
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from importlib.machinery import FileFinder, SourceFileLoader
from types import CodeType
from typing import TypeVar

from sandbox_runtime.app_server import docs
from sandbox_runtime.authoring import App, Context
from sandbox_runtime.authoring.tasks import Scenario
from sandbox_runtime.protocol.records import Catalog, TaskDoc

T = TypeVar("T")
DEFAULT_NOW = datetime(2030, 1, 7, 9, tzinfo=UTC)


class Environment:
    def __init__(self, folder: str, bytecode: bytes | None) -> None:
        self._folder = folder
        self._code: dict[str, CodeType] = marshal.loads(bytecode) if bytecode else {}  # noqa: S302
        self._add_to_path()
        self.apps = _by_name(self._members("apps", App))
        self.apps[docs.APP_NAME] = docs.app_for(self.apps)
        self.apis = {name: api for app in self.apps.values() for name, api in app.apis.items()}
        self.tables = {table.row_type: table for app in self.apps.values() for table in app.tables}
        self.scenarios = _by_name(self._members("tasks", Scenario))

    @property
    def now(self) -> datetime:
        now: datetime = getattr(importlib.import_module("data"), "NOW", DEFAULT_NOW)
        return now if now.tzinfo else now.replace(tzinfo=UTC)

    def generate(self, context: Context) -> None:
        generate: Callable[[Context], None] = importlib.import_module("data").generate
        generate(context)

    def catalog(self) -> Catalog:
        return Catalog(
            [docs.describe_app(app) for app in self.apps.values()],
            [TaskDoc(s.name, s.description, s.difficulty) for s in self.scenarios.values()],
        )

    def bytecode(self) -> bytes:
        """The modules loaded so far. The folder is read-only, so Python cannot cache them."""
        return marshal.dumps(self._code)

    def _members(self, package: str, kind: type[T]) -> Iterator[T]:
        names = [package]
        if os.path.isdir(folder := os.path.join(self._folder, package)):
            files = sorted(file for file in os.listdir(folder) if not file.startswith(("_", ".")))
            names += [f"{package}.{file.removesuffix('.py')}" for file in files if _is_code(file)]
        for module in map(importlib.import_module, names):
            yield from (value for value in vars(module).values() if isinstance(value, kind))

    def _add_to_path(self) -> None:
        code, folder = self._code, self._folder

        class Loader(SourceFileLoader):
            def get_code(self, fullname: str) -> CodeType:
                if self.path not in code:
                    code[self.path] = compile(self.get_data(self.path), self.path, "exec")
                return code[self.path]

        def find(path: str) -> FileFinder:
            if not path.startswith(folder):
                raise ImportError(path)
            return FileFinder(path, (Loader, [".py"]))

        sys.path_hooks.insert(0, find)
        sys.path.append(folder)


def _is_code(file: str) -> bool:
    return file.removesuffix(".py").isidentifier()


N = TypeVar("N", App, Scenario)


def _by_name(members: Iterator[N]) -> dict[str, N]:
    named: dict[str, N] = {}
    for member in members:
        if named.setdefault(member.name, member) is not member or member.name == docs.APP_NAME:
            raise ValueError(f"The name {member.name!r} is taken.")
    return named
