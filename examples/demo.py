"""Plays four support-desk episodes, each in its own container, and shows how they were graded."""

from orchestrator import Orchestrator
from orchestrator.cli import display

SIDE_EFFECT = 'apis.desk.set_priority(ticket_id="TCK-1007", priority="critical")'
RUNAWAY = "while True:\n    pass"


def play(orch: Orchestrator, title: str, task: str, extra_code: str | None = None) -> None:
    with orch.start("support-desk", task=task, seed=7) as episode:
        display.say(f"\n== {title}", "cyan")
        display.say(f"{episode.instruction}\n")
        if extra_code:
            display.say(f">>> {extra_code}")
            if error := episode.execute(extra_code, timeout=1).error:
                display.say(f"{error.kind}: {error.message}")
        episode.execute(episode.solution())
        display.verdict(episode.submit())
        display.diff(episode.diff())


with Orchestrator() as orchestrator:
    play(orchestrator, "Solved", "incident-triage")
    play(orchestrator, "Solved, but with a wrong side effect", "incident-triage", SIDE_EFFECT)
    play(orchestrator, "Solved after an endless loop", "refund-double-charge", RUNAWAY)
    play(orchestrator, "Solved across several tickets", "merge-duplicates")
