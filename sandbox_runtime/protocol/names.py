"""The error text for a name that does not exist."""

from collections.abc import Iterable

_MAX_SHOWN = 100
_MAX_LISTED = 12


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches  # slow to import, and only mistakes need it

    name, names = name[:_MAX_SHOWN], sorted(known)
    # "reslove" should find "desk.resolve" too.
    spellings = {full.rpartition(".")[2]: full for full in names} | {full: full for full in names}
    if nearest := get_close_matches(name.lower(), spellings, 1, 0.5):
        return f"Unknown {kind} {name!r}. Did you mean {spellings[nearest[0]]!r}?"
    more = ", ..." if len(names) > _MAX_LISTED else ""
    return f"Unknown {kind} {name!r}. Known: {', '.join(names[:_MAX_LISTED]) or 'none'}{more}."
