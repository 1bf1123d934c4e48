"""The outputs mount: a flat folder that only the supervisor can reach."""

import os
from collections.abc import Iterable
from contextlib import suppress

from sandbox_runtime.protocol import layout
from sandbox_runtime.supervisor.fatal import Fatal


def path(name: str) -> str:
    return f"{layout.OUTPUTS}/{name}"


def publish(name: str, chunks: Iterable[bytes], max_bytes: int) -> None:
    """The file appears whole or not at all."""
    with open(path("unfinished"), "wb") as file:
        for chunk in chunks:
            max_bytes -= file.write(chunk)
            if max_bytes < 0:
                raise Fatal("environment", f"{name} is larger than the outputs allow.")
    os.replace(file.name, path(name))


def log(text: str) -> None:
    with suppress(OSError):
        os.write(2, f"{text}\n".encode(errors="backslashreplace"))


def clear() -> None:
    os.ftruncate(2, 0)
    for name in os.listdir(layout.OUTPUTS):
        if name not in (layout.LOG_FILE, layout.SURVIVED_FILE):
            os.unlink(path(name))
