"""Writes an episode's files into a folder, for people to read."""

import textwrap
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from orchestrator import operations as ops
from orchestrator.errors import Conflict, EpisodeEnded, EpisodeErrored, InvalidInput
from orchestrator.printable import printable
from orchestrator.sdk.session import Session


def write(folder: Path, session: Session, episode: str) -> Path:
    info = session.do(ops.Show, episode=episode)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InvalidInput(f"{folder} cannot be made: {error.strerror}.") from None
    if any(folder.iterdir()):
        raise Conflict(f"{folder} is not empty. Name a new folder.")
    with (
        (folder / "trace.jsonl").open("wb") as trace,
        (folder / "api_calls.jsonl").open("wb") as calls,
        (folder / "steps.log").open("w", encoding="utf-8") as log,
    ):
        for line in session.service.trace(episode):
            trace.write(line + b"\n")
            event = msgspec.json.decode(line)
            log.write(printable(_readable(event)))
            for call in event.get("calls", ()):
                calls.write(msgspec.json.encode({"step": event["number"], **call}) + b"\n")
    with suppress(EpisodeEnded, EpisodeErrored):  # it ended without being graded
        _write_json(folder / "diff.json", session.do(ops.GetDiff, episode=episode))
    _write_json(
        folder / "evaluation.json", info.result or session.do(ops.Evaluate, episode=episode)
    )
    return folder


def _write_json(path: Path, value: object) -> None:
    path.write_bytes(msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def _readable(event: dict[str, Any]) -> str:
    """Only headings start in the first column, so an agent's text cannot pose as one."""
    parts: list[tuple[str, str]] = []
    match event["type"]:
        case "start":
            heading = f"{event['id']}: {event['environment']} {event['task']}, seed {event['seed']}"
            parts = [("instruction", event["instruction"])]
        case "step":
            heading = f"step {event['number']}"
            parts = [
                ("code", event["code"] or ""),
                ("calls", "\n".join(map(_call, event["calls"]))),
            ]
            parts.append(("output", event["output"]))
            if event["error"]:
                parts.append((f"error ({event['error']['kind']})", event["error"]["message"]))
        case "end":
            result = event["result"]
            heading = f"{result['status']}, score {result['score']}"
            parts = [
                ("checks", "\n".join(map(_check, result["checks"]))),
                ("note", result["message"]),
            ]
        case other:
            heading = f"{other} at step {event['step']}"
    body = "".join(
        f"  {name}:\n{textwrap.indent(text.rstrip(), '    ')}\n" for name, text in parts if text
    )
    return f"== {heading}\n{body}\n"


def _call(call: dict[str, Any]) -> str:
    refusal = f" -> {call['error']['code']}" if "error" in call else ""
    return f"{call['action']} {msgspec.json.encode(call['parameters']).decode()}{refusal}"


def _check(check: dict[str, Any]) -> str:
    mark = "pass" if check["passed"] else "FAIL"
    return f"{mark} {check['requirement']}{check['message'] and ': '}{check['message']}"
