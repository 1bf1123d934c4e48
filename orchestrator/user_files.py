"""Reads the text files that users write."""

import os
import re
import sys
import tomllib
from pathlib import Path
from typing import Any

from orchestrator.errors import InvalidInput


def read_text(path: Path) -> str:
    """The path `-` is the standard input."""
    try:
        content = sys.stdin.buffer.read() if path == Path("-") else path.read_bytes()
        return content.decode("utf-8-sig")
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InvalidInput(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def read_trace(path: Path) -> str:
    """A trace file, or the one in an exported folder."""
    return read_text(path / "trace.jsonl" if os.path.isdir(path) else path)


def numbered_lines(text: str) -> list[tuple[int, str]]:
    """The lines that are not blank. JSON may hold the other characters that `splitlines` takes."""
    return [(n, line) for n, line in enumerate(re.split(r"\r\n?|\n", text), 1) if line.strip()]


def parse_toml(text: str, name: object) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InvalidInput(f"{name} is not valid TOML: {error}.") from None
