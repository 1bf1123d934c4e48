"""Python-level guards. They give friendlier errors; the operating system is the boundary."""

import builtins
import errno
import os
import sys
from types import ModuleType
from typing import Any, NoReturn


def refuse_system() -> None:
    """Under seccomp `os.system` would only return a number, which a model takes for success."""

    def system(command: object) -> NoReturn:
        raise PermissionError(errno.EPERM, os.strerror(errno.EPERM))

    os.system = system


def builtins_allowing(modules: list[str]) -> dict[str, Any]:
    """Builtins for the agent's own code. Allowed modules still import whatever they need."""

    def guarded_import(name: str, *args: Any, **kwargs: Any) -> ModuleType:
        # C code imports through its caller's builtins, as `datetime.strptime` does, with a
        # list where the import statement passes a tuple or None.
        from_c = len(args) > 2 and isinstance(args[2], list) and name in sys.stdlib_module_names
        if not from_c and name.partition(".")[0] not in modules:
            allowed = ", ".join(modules) or "none"
            raise ImportError(f"This task does not allow importing {name!r}. Allowed: {allowed}.")
        return builtins.__import__(name, *args, **kwargs)

    return {**vars(builtins), "__import__": guarded_import}
