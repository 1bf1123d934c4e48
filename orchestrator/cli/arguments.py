"""Options and arguments that several commands share."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

from orchestrator.errors import InvalidInput, MalformedJson

if TYPE_CHECKING:
    from orchestrator.core.controller import Controller
    from orchestrator.sdk.session import Session

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
EpisodeId = Annotated[str, typer.Argument(metavar="EPISODE", help="An episode's id.")]
EnvironmentName = Annotated[str, typer.Argument(help="An environment's name, or its folder.")]
Key = Annotated[
    str | None, typer.Option("--idempotency-key", help="Run at most once for this key.")
]
ExpectedStep = Annotated[int | None, typer.Option(help="Refuse unless the step gets this number.")]


@contextmanager
def session() -> Iterator["Session"]:
    """With the server at ORCHESTRATOR_URL if that is set, else with a controller of its own."""
    from orchestrator.sdk.orchestrator import connect
    from orchestrator.sdk.session import Session
    from orchestrator.settings import Settings

    # A command ends at once, so warming a container for the next start would be wasted.
    with closing(Session(connect(Settings.load(warm=0)))) as opened:
        yield opened


@contextmanager
def controller() -> Iterator["Controller"]:
    """For commands about this machine."""
    from orchestrator.core.controller import Controller
    from orchestrator.settings import Settings

    with closing(Controller(Settings.load(warm=0))) as opened:
        yield opened


def assignments(words: list[str] | None) -> dict[str, Any]:
    """`name=text` gives a string and `name:=json` any other value, so nothing is guessed."""
    values: dict[str, Any] = {}
    for word in words or ():
        name, equals, text = word.partition("=")
        if not equals or not name.rstrip(":"):
            raise InvalidInput(f"{word!r} should look like name=text or name:=json.")
        if name.rstrip(":") in values:
            raise InvalidInput(f"{name.rstrip(':')!r} was given twice.")
        values[name.rstrip(":")] = (
            parse_json(text, f"The value of {name[:-1]}") if name.endswith(":") else text
        )
    return values


def parse_json(text: str, what: str = "This") -> Any:
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError) as error:
        raise MalformedJson(f"{what} is not JSON: {error}.") from None
