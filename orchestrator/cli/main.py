"""The `orchestrator` command."""

import json
import signal
import sys
from typing import Annotated

import typer

from orchestrator.cli import display, environments, episodes, traces
from orchestrator.cli.arguments import AsJson, controller
from orchestrator.errors import UNAVAILABLE, OrchestratorError

app = typer.Typer(
    help="Run untrusted agents against simulated apps, one container an episode.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
images = typer.Typer(help="Build the sandbox image.", no_args_is_help=True)
app.add_typer(environments.app, name="environments")
app.add_typer(episodes.app, name="episodes")
app.add_typer(traces.app, name="traces")
app.add_typer(images, name="images")


@images.command()
def build(as_json: AsJson = False) -> None:
    """Build the image now, if it is not there, rather than on first use."""
    with controller() as opened:
        image = opened.blueprints.image()
    display.show({"image": image}, lambda _: display.say(image), as_json=as_json)


@app.command()
def serve(
    host: str = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8765,
) -> None:
    """Serve the REST API. The key is ORCHESTRATOR_API_KEY, or else the home's `api-key` file."""
    from orchestrator.rest import server
    from orchestrator.settings import Settings

    server.serve(Settings.load(), host, port, lambda url: display.say(f"Serving at {url}"))


@app.command()
def doctor(as_json: AsJson = False) -> None:
    """Check the engine and the image, and which limits are really enforced."""
    with controller() as opened:
        found = opened.examine()
    display.show(found, display.findings, as_json=as_json)
    raise typer.Exit(0 if all(finding.ok for finding in found) else UNAVAILABLE)


@app.command()
def gc(as_json: AsJson = False) -> None:
    """Collect the results of expired episodes, and remove this home's leftover containers."""
    with controller() as opened:
        done = opened.janitor.collect()
    summary = (
        f"Collected {len(done.episodes)} episodes and removed {len(done.containers)} leftovers."
    )
    display.show(done, lambda _: display.say(summary), as_json=as_json)


def main() -> None:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app(prog_name="orchestrator")
    except OrchestratorError as error:
        if "--json" in sys.argv:
            print(json.dumps(error.to_problem(), indent=2))
        display.say(f"Error: {error}", "red", error=True)
        sys.exit(error.exit_code)
