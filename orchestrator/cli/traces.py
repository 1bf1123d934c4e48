"""`orchestrator traces`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from orchestrator import operations as ops
from orchestrator import user_files
from orchestrator.cli import display
from orchestrator.cli.arguments import AsJson, EpisodeId, session
from orchestrator.errors import FAILED
from orchestrator.sdk import export as files

app = typer.Typer(help="Export and audit what happened in an episode.", no_args_is_help=True)


@app.command()
def export(
    episode: EpisodeId,
    folder: Annotated[
        Path | None, typer.Option(help="Write the trace, log, calls, diff and evaluation here.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Print an episode's trace as JSON Lines, or write all its files into a folder."""
    with session() as opened:
        if folder:
            written = files.write(folder, opened, episode)
            names = sorted(str(file) for file in written.iterdir())
            display.show(names, lambda _: display.say("\n".join(names)), as_json=as_json)
        elif sys.stdout.isatty():
            for line in opened.service.trace(episode):
                display.say(line.decode())
        else:
            sys.stdout.buffer.writelines(line + b"\n" for line in opened.service.trace(episode))


@app.command()
def replay(
    trace: Annotated[str, typer.Argument(help="An episode's id, or an exported trace or folder.")],
    as_json: AsJson = False,
) -> None:
    """Run a trace again in a new container. Exits with 1 if anything differs."""
    with session() as opened:
        if trace.startswith("ep_") and not os.path.exists(trace):
            outcome = opened.do(ops.Replay, episode=trace)
        else:
            outcome = opened.do(ops.ReplayTrace, trace=user_files.read_trace(Path(trace)))
    display.show(outcome, display.replayed, as_json=as_json)
    raise typer.Exit(0 if outcome.matches else FAILED)
