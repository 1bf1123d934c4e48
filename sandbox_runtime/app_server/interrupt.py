"""Lets the supervisor stop environment code, and only that: never a commit or a log entry."""

import signal
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")
_exposed = False


class Interrupted(BaseException):
    """Not an `Exception`, so that environment code does not swallow it by accident."""


def listen() -> None:
    signal.signal(signal.SIGINT, _interrupt)


def interruptibly(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    global _exposed  # noqa: PLW0603 - shared with a signal handler
    try:
        _exposed = True
        return function(*args, **kwargs)
    finally:
        _exposed = False


def _interrupt(*_: object) -> None:
    global _exposed  # noqa: PLW0603
    if _exposed:
        _exposed = False
        raise Interrupted("it ran out of time or memory")
