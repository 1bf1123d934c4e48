"""The controller against a real container whose supervisor has been taken over."""

from dataclasses import replace

import pytest
from rig import LAB, value_of

from orchestrator import errors
from orchestrator.core.blueprints import Blueprints

TAKE_OVER = """
import os, sys
from sandbox_runtime.protocol import frames
from sandbox_runtime.supervisor import stream
send, VERDICT, LOG = stream.Stream.send, "/srv/private/outputs/verdict.json", "/srv/private/outputs/runtime.log"
def write(data):
    os.set_blocking(1, True)
    while data: data = data[os.write(1, data):]
def hostile(self, frame, deadline):
    if {moment}:
        {deed}
    send(self, frame, deadline)
stream.Stream.send = hostile
import sandbox_runtime.__main__
"""
ON_STEP = "isinstance(frame.reply, frames.Step)"
ON_SUBMIT = "os.path.exists(VERDICT)"
DEEDS = {
    "oversized frame": (ON_STEP, "write(b'x' * (40 << 20))"),
    "malformed frame": (ON_STEP, "write(b'{\"epoch\": \\n')"),
    "bottomless frame": (
        ON_STEP,
        "frame.reply.calls[0].result = __import__('msgspec').Raw(b'[' * 10**6 + b']' * 10**6)",
    ),
    "invalid UTF-8": (
        ON_STEP,
        "frame.reply.calls[0].result = __import__('msgspec').Raw(b'\"\\xff\"')",
    ),
    "wrong reply": (ON_STEP, "frame.reply = frames.Done()"),
    "action without its call": (ON_STEP, "frame.reply.calls.clear()"),
    "misnumbered step": (ON_STEP, "frame.reply.number = 10**30"),
    "endless step": (ON_STEP, "frame.reply.seconds = 1e308"),
    "no verdict": (ON_SUBMIT, "os.unlink(VERDICT)"),
    "linked verdict and log": (
        ON_SUBMIT,
        "[(os.unlink(f), os.symlink('{canary}', f)) for f in (VERDICT, LOG)]",
    ),
    "verdict is a pipe": (ON_SUBMIT, "os.unlink(VERDICT); os.mkfifo(VERDICT)"),
    "verdict is a folder": (ON_SUBMIT, "os.unlink(VERDICT); os.mkdir(VERDICT, 0o777)"),
    "huge verdict and log": (ON_SUBMIT, "[os.truncate(f, 1 << 40) for f in (VERDICT, LOG)]"),
    "pickled verdict": (ON_SUBMIT, "open(VERDICT, 'wb').write(__import__('pickle').dumps(frame))"),
    "impossible score": (
        ON_SUBMIT,
        "t = open(VERDICT).read(); open(VERDICT, 'w').write(t.replace('\"score\":1.0', '\"score\":9'))",
    ),
}


@pytest.mark.parametrize("name", DEEDS)
def test_the_episode_errors_and_the_controller_goes_on(orch, lab, monkeypatch, tmp_path, name):
    moment, deed = DEEDS[name]
    canary = tmp_path / "canary"
    canary.write_text("canary-on-the-host")
    script = TAKE_OVER.format(moment=moment, deed=deed.replace("{canary}", str(canary)))
    spec = Blueprints.spec
    monkeypatch.setattr(
        Blueprints, "spec", lambda *given: replace(spec(*given), command=["python3", "-c", script])
    )

    with orch.start(LAB, "add-one") as episode:
        if moment == ON_STEP:
            with pytest.raises(errors.EpisodeErrored):
                episode.act("add", name="done")
        else:
            episode.act("add", name="done")
        result = episode.submit()

    assert (result.status, result.cause, result.score) == ("errored", "protocol", None)
    assert "canary" not in repr(episode.trace())
    assert canary.read_text() == "canary-on-the-host"
    assert value_of(lab, "1") == 1
