"""`orchestrator episodes`."""

from pathlib import Path
from typing import Annotated

import typer

from orchestrator import operations as ops
from orchestrator import user_files
from orchestrator.cli import display
from orchestrator.cli.arguments import (
    AsJson,
    EnvironmentName,
    EpisodeId,
    ExpectedStep,
    Key,
    assignments,
    parse_json,
    session,
)
from orchestrator.cli.display import say, show
from orchestrator.errors import FAILED, UNAVAILABLE, ActionFailed, InvalidInput
from orchestrator.models import BatchStep

app = typer.Typer(help="Start, step and grade episodes.", no_args_is_help=True)


@app.command()
def start(
    environment: EnvironmentName,
    task: Annotated[str, typer.Option(help="The task's name.")],
    seed: int = 0,
    data_seed: int = 0,
    limit: Annotated[list[str] | None, typer.Option(help="A limit, such as steps=50.")] = None,
    reuse: Annotated[bool, typer.Option(help="Let a server reuse the container.")] = False,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Start an episode. It runs until it is submitted or cancelled, or its lease ends."""
    limits = {
        name: parse_json(str(value), f"The value of {name}")
        for name, value in assignments(limit).items()
    }
    fields = {"task": task, "seed": seed, "data_seed": data_seed, "limits": limits}
    with session() as opened:
        info = opened.do(ops.Start, key, environment=environment, reuse=reuse, **fields)
    show(info, display.episode, as_json=as_json)


@app.command()
def act(
    episode: EpisodeId,
    action: Annotated[str, typer.Argument(help="An API, such as desk.get_ticket.")],
    parameters: Annotated[list[str] | None, typer.Argument(help="name=text or name:=json")] = None,
    expected_step: ExpectedStep = None,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Call one API."""
    fields = {
        "action": action,
        "parameters": assignments(parameters),
        "expected_step": expected_step,
    }
    with session() as opened:
        try:
            done = opened.do(ops.Act, key, episode=episode, **fields)
        except ActionFailed as refusal:
            if "got `str`" in str(refusal):
                refusal.args = (f"{refusal} For anything but text, write name:=json.",)
            raise
    show(done, display.action, as_json=as_json)


@app.command()
def execute(
    episode: EpisodeId,
    code: Annotated[str | None, typer.Argument(help="Python code, or - to read it.")] = None,
    file: Annotated[Path | None, typer.Option(help="A file of Python code.")] = None,
    timeout: Annotated[float | None, typer.Option(help="Seconds.")] = None,
    expected_step: ExpectedStep = None,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Run Python in the episode's kernel. Exits with 1 if the step has an error."""
    if (code is None) == (file is None):
        raise InvalidInput("Give the code either as an argument or with --file.")
    if file or code == "-":
        code = user_files.read_text(file or Path("-"))
    fields = {"code": code, "timeout": timeout, "expected_step": expected_step}
    with session() as opened:
        step = opened.do(ops.Execute, key, episode=episode, **fields)
    show(step, display.step, as_json=as_json)
    raise typer.Exit(FAILED if step.error else 0)


@app.command()
def batch(
    file: Annotated[Path, typer.Argument(help="JSON Lines, or - to read them.")],
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Step many episodes at once. Each line has an episode, with its code or its action."""
    steps = []
    for number, line in user_files.numbered_lines(user_files.read_text(file)):
        try:
            steps.append(fields := parse_json(line))
            ops.parse(BatchStep, fields)
        except InvalidInput as error:
            raise InvalidInput(f"{file}, line {number}: {error}") from None
    with session() as opened:
        answers = opened.do(ops.Batch, key, steps=steps)
    show(answers, display.batch, as_json=as_json)
    raise typer.Exit(FAILED if any(a.problem or (a.step and a.step.error) for a in answers) else 0)


@app.command()
def checkpoint(episode: EpisodeId, key: Key = None, as_json: AsJson = False) -> None:
    """Mark the state of the apps and the kernel, and print the checkpoint's id."""
    with session() as opened:
        made = opened.do(ops.MakeCheckpoint, key, episode=episode)
    show(made, lambda _: say(made.id), as_json=as_json)


@app.command()
def restore(episode: EpisodeId, checkpoint: str, key: Key = None, as_json: AsJson = False) -> None:
    """Bring back the state at a checkpoint."""
    with session() as opened:
        restored = opened.do(ops.Restore, key, episode=episode, checkpoint=checkpoint)
    show(restored, lambda _: say(f"Back after step {restored.step}."), as_json=as_json)
    display.diverged(restored.diverged)


@app.command()
def fork(
    episode: EpisodeId,
    count: int = 1,
    step: Annotated[int | None, typer.Option(help="Fork from after this step.")] = None,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Start independent episodes from the state of this one."""
    with session() as opened:
        twins = opened.do(ops.Fork, key, episode=episode, count=count, step=step)
    show(twins, display.episodes, as_json=as_json)


@app.command()
def diff(episode: EpisodeId, as_json: AsJson = False) -> None:
    """Show the rows added, changed and removed."""
    with session() as opened:
        show(opened.do(ops.GetDiff, episode=episode), display.diff, as_json=as_json)


@app.command()
def evaluate(episode: EpisodeId, as_json: AsJson = False) -> None:
    """Grade the episode without ending it."""
    with session() as opened:
        show(opened.do(ops.Evaluate, episode=episode), display.verdict, as_json=as_json)


@app.command()
def submit(episode: EpisodeId, as_json: AsJson = False) -> None:
    """End and grade the episode. Exits with 0 whatever the score, unless the episode errored."""
    with session() as opened:
        result = opened.do(ops.Submit, episode=episode)
    show(result, display.verdict, as_json=as_json)
    raise typer.Exit(UNAVAILABLE if result.status == "errored" else 0)


@app.command("list")
def list_episodes(
    status: str | None = None,
    limit: int = 50,
    before: Annotated[str | None, typer.Option(help="The last id of the page before.")] = None,
    as_json: AsJson = False,
) -> None:
    """List episodes, newest first."""
    with session() as opened:
        found = opened.do(ops.ListEpisodes, status=status, limit=limit, before=before)
    show(found, display.episodes, as_json=as_json)


@app.command("show")
def show_episode(episode: EpisodeId, as_json: AsJson = False) -> None:
    """Show an episode's instruction, status and result."""
    with session() as opened:
        show(opened.do(ops.Show, episode=episode), display.episode, as_json=as_json)


@app.command()
def cancel(episode: EpisodeId, as_json: AsJson = False) -> None:
    """End an episode without grading it."""
    with session() as opened:
        info = opened.do(ops.Cancel, episode=episode)
    show(info, lambda _: say(f"{info.id}: {info.status}"), as_json=as_json)
