"""`orchestrator environments`."""

from pathlib import Path

import typer

from orchestrator import operations as ops
from orchestrator.cli import display
from orchestrator.cli.arguments import AsJson, EnvironmentName, controller, session

app = typer.Typer(help="Find and add environments.", no_args_is_help=True)


@app.command("list")
def list_environments(as_json: AsJson = False) -> None:
    """List the built-in and added environments."""
    with session() as opened:
        found = opened.do(ops.ListEnvironments)
    rows = [
        (one.name, one.version, f"BROKEN: {one.error}" if one.error else one.description)
        for one in found
    ]
    display.show(found, lambda _: display.table(("NAME", "VERSION", ""), *rows), as_json=as_json)


@app.command()
def show(environment: EnvironmentName, as_json: AsJson = False) -> None:
    """Show an environment's tasks and APIs."""
    with session() as opened:
        detail = opened.do(ops.ShowEnvironment, name=environment)
    display.show(detail, display.environment, as_json=as_json)


@app.command()
def add(name: str, folder: Path) -> None:
    """Give a folder a name in this home. Later edits to the folder count."""
    with controller() as opened:
        opened.environments.add(name, folder)
    display.say(f"Added {name}.")
