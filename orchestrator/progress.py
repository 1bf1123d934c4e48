"""Tells the user what a slow first use is doing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def working(title: str) -> Iterator[Callable[[str], None]]:
    """Yields a function that names the current stage: a spinner in a terminal, else a line."""
    from rich.console import Console
    from rich.text import Text

    console = Console(stderr=True)
    if not console.is_terminal:
        yield lambda stage: console.print(Text(f"{title}: {stage}"), soft_wrap=True)
        return
    with console.status(Text(title)) as status:
        yield lambda stage: status.update(Text(f"{title}: {stage}"))
