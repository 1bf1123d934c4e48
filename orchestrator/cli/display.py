"""Prints answers for people. Whatever an agent or an environment wrote stays plain text."""

import json
from collections.abc import Callable, Iterable
from typing import TypeVar

import msgspec
import typer

from orchestrator import models
from orchestrator.printable import printable
from sandbox_runtime.protocol.records import Diff, Evaluation

T = TypeVar("T")


def show(value: T, for_people: Callable[[T], None], *, as_json: bool) -> None:
    if as_json:
        print(json.dumps(msgspec.to_builtins(value), indent=2))  # ASCII, so safe in a terminal
    else:
        for_people(value)


def say(text: str, colour: str | None = None, *, error: bool = False) -> None:
    typer.secho(printable(text), fg=colour, err=error)


def table(*rows: Iterable[object]) -> None:
    cells = [[" ".join(str(cell).split()) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        say("  ".join(map(str.ljust, row, widths)).rstrip())


def step(taken: models.Step) -> None:
    if taken.output:
        say(taken.output.removesuffix("\n"))
    if taken.error:
        say(f"{taken.error.kind}: {taken.error.message}", "red", error=True)
    diverged(taken.diverged)


def batch(answers: list[models.BatchAnswer]) -> None:
    for number, answer in enumerate(answers, 1):
        say(f"== {number}", "cyan")
        if answer.step:
            step(answer.step)
        elif answer.action:
            action(answer.action)
        elif answer.problem:
            say(answer.problem["detail"], "red", error=True)


def action(done: models.Action) -> None:
    say(json.dumps(done.result, indent=2, ensure_ascii=False))


def diverged(number: int | None) -> None:
    if number is not None:
        say(
            f"The kernel was rebuilt by replay, and differs from step {number} on.",
            "yellow",
            error=True,
        )


def verdict(graded: Evaluation | models.Result) -> None:
    status = getattr(graded, "status", "passed" if graded.passed else "failed")
    score = "no score" if graded.score is None else f"score {graded.score:.2f}"
    say(f"{status}, {score}", "green" if graded.passed else "red")
    for check in graded.checks:
        mark, colour = ("pass", "green") if check.passed else ("FAIL", "red")
        say(f"  {mark}  {check.requirement}{check.message and ': '}{check.message}", colour)
    if isinstance(graded, models.Result) and graded.message:
        say(f"{graded.cause or 'note'}: {graded.message}\n{graded.logs}".rstrip())


def diff(changes: Diff) -> None:
    for row in changes.added:
        say(f"+ {row.table} {row.key}  {json.dumps(row.after, ensure_ascii=False)}", "green")
    for row in changes.changed:
        say(f"~ {row.table} {row.key}", "yellow")
        for field, before in (row.before or {}).items():
            if before != (after := (row.after or {}).get(field)):
                say(f"    {field}: {before!r} -> {after!r}")
    for row in changes.removed:
        say(f"- {row.table} {row.key}  {json.dumps(row.before, ensure_ascii=False)}", "red")
    if changes.truncated:
        say("More rows changed than a diff can hold.")
    elif not (changes.added or changes.changed or changes.removed):
        say("Nothing has changed.")


def episode(info: models.EpisodeInfo) -> None:
    say(info.id)
    say(f"{info.environment} {info.task}, seed {info.seed}: {info.status}\n\n{info.instruction}")
    if info.result:
        say("")
        verdict(info.result)


def episodes(infos: list[models.EpisodeInfo]) -> None:
    def row(info: models.EpisodeInfo) -> tuple[object, ...]:
        score = "" if not info.result or info.result.score is None else f"{info.result.score:.2f}"
        started = f"{info.created_at.astimezone():%Y-%m-%d %H:%M}"
        return info.id, info.environment, info.task, info.seed, info.status, score, started

    table(("ID", "ENVIRONMENT", "TASK", "SEED", "STATUS", "SCORE", "STARTED"), *map(row, infos))
    for info in infos:
        diverged(info.diverged if info.status == "running" else None)


def environment(detail: models.EnvironmentDetail) -> None:
    say(f"{detail.name} {detail.version}: {detail.description}\n")
    table(
        ("TASK", "DIFFICULTY", ""), *((t.name, t.difficulty, t.description) for t in detail.tasks)
    )
    say("")
    apis = (api for app in detail.apps for api in app.apis)
    table(("API", ""), *((api.name, api.description.partition("\n")[0]) for api in apis))


def findings(found: list[models.Finding]) -> None:
    for finding in found:
        mark = "ok  " if finding.ok else "FAIL"
        say(f"{mark}  {finding.name:15} {finding.found}", None if finding.ok else "red")
        if finding.fix:
            say(f"      {finding.fix}")


def replayed(outcome: models.Replayed) -> None:
    if outcome.matches:
        say(f"The replay of {outcome.steps} steps matches. {outcome.message}".strip(), "green")
    else:
        where = "" if outcome.step is None else f"Step {outcome.step} differs. "
        say(where + outcome.message, "red")
