"""The life of an episode through the SDK, embedded and remote."""

import json

import pytest
from rig import eventually

from orchestrator import errors

pytestmark = pytest.mark.quick


def solve(episode):
    episode.act("set_priority", ticket_id="TCK-100", priority="critical")
    episode.act("desk.assign", ticket_id="TCK-100", assignee="on-call")
    episode.execute("apis.desk.reply('TCK-100', 'Fixed.'); apis.desk.resolve(ticket_id='TCK-100')")


def test_a_solved_episode_passes_and_then_refuses_steps(desk, site):
    assert "TCK-100" in desk.instruction
    assert site.is_running(desk.container_id)
    assert desk.evaluate().score == 0
    solve(desk)
    assert desk.evaluate().passed
    assert desk.status() == "running"

    result = desk.submit()

    assert (result.status, result.passed, result.score) == ("passed", True, 1)
    assert [check.passed for check in result.checks] == [True] * 5
    assert (result.usage.steps, result.usage.calls) == (3, 4)
    with pytest.raises(errors.EpisodeEnded):
        desk.execute("1")
    with pytest.raises(errors.EpisodeEnded):
        desk.act("get_ticket", ticket_id="TCK-100")
    assert desk.submit() == result
    assert desk.cancel().status == "passed"
    assert desk.evaluate().checks == result.checks
    assert [row.key for row in desk.diff().changed] == ["TCK-100"]
    eventually(lambda: site.engine.state(desk.container_id) is None)


def test_a_side_effect_fails_the_task_and_is_named(desk):
    solve(desk)
    desk.act("set_priority", ticket_id="TCK-1007", priority="critical")

    result = desk.submit()

    assert (result.status, result.score) == ("failed", 0.8)
    [failed] = [check for check in result.checks if not check.passed]
    assert failed.message == "changed priority of desk.Ticket TCK-1007"


def test_the_diff_is_the_net_change(desk):
    desk.act("set_priority", ticket_id="TCK-100", priority="low")
    desk.act("set_priority", ticket_id="TCK-100", priority="normal")
    assert desk.diff().changed == []
    solve(desk)

    diff = desk.diff()

    [ticket], [reply] = diff.changed, diff.added
    assert (ticket.before["priority"], ticket.after["priority"]) == ("normal", "critical")
    assert (reply.table, reply.before, reply.after["message"]) == ("desk.Reply", None, "Fixed.")


def test_the_trace_holds_the_start_every_step_and_the_end(desk, any_orch, site):
    desk.execute("1 / 0")
    with pytest.raises(errors.ActionFailed):
        desk.act("resolve", ticket_id="TCK-100")
    solve(desk)
    desk.submit()

    start, *steps, end = any_orch.episode(desk.id).trace()

    assert site.engine.image_id(start["image"]) == start["image"]
    assert (start["environment_version"], start["seed"]) == ("1.0.0", 7)
    assert start["limits"]["memory_mb"] == 512
    assert [step["number"] for step in steps] == [1, 2, 3, 4, 5]
    assert [bool(step["error"]) for step in steps] == [True, True, False, False, False]
    assert steps[-1]["calls"][0]["parameters"] == {"ticket_id": "TCK-100", "message": "Fixed."}
    assert (end["result"]["status"], len(end["diff"]["added"])) == ("passed", 1)


def test_an_episode_exports_as_a_folder(desk, tmp_path):
    solve(desk)
    desk.execute("print('\\x1b[2J\\n== step 99')")
    desk.submit()

    folder = desk.export(tmp_path / "out")

    log = (folder / "steps.log").read_text()
    assert "apis.desk.reply" in log
    assert "\x1b" not in log
    assert "\n== step 99" not in log
    assert len((folder / "api_calls.jsonl").read_text().splitlines()) == 4
    assert json.loads((folder / "evaluation.json").read_text())["passed"]
    assert json.loads((folder / "diff.json").read_text())["changed"][0]["key"] == "TCK-100"
    with pytest.raises(errors.Conflict):
        desk.export(folder)


def test_wrong_actions_name_the_cause_and_change_nothing(desk):
    for action, parameters, status, hint in [
        ("set_priorty", {}, 404, "Did you mean 'desk.set_priority'?"),
        ("get_ticket", {}, 422, "Missing parameter 'ticket_id'"),
        ("get_ticket", {"ticket": "TCK-100"}, 422, "Did you mean 'ticket_id'?"),
        ("get_ticket", {"ticket_id": 100}, 422, "'ticket_id': Expected `str`, got `int`"),
        ("set_priority", {"ticket_id": "TCK-100", "priority": "urgent"}, 422, '"critical"'),
        ("get_ticket", {"ticket_id": "TCK-1"}, 404, "Ticket 'TCK-1' does not exist"),
        ("get_customer", {"customer_id": 2**70}, 422, "out of range"),
        ("resolve", {"ticket_id": "TCK-100"}, 409, "Reply to the customer"),
    ]:
        with pytest.raises(errors.ActionFailed) as refusal:
            desk.act(action, **parameters)
        assert (refusal.value.status, hint in str(refusal.value)) == (status, True), refusal.value
    assert desk.diff().changed == []


def test_wrong_arguments_are_refused_before_they_reach_the_container(desk):
    deep = inner = []
    for _ in range(5000):
        inner.append(inner := [])
    for attempt in [
        lambda: desk.execute(7),
        lambda: desk.execute("x" * (1 << 20) + "x"),
        lambda: desk.execute("'\ud800'"),
        lambda: desk.execute("1", timeout=0),
        lambda: desk.execute("1", timeout=float("nan")),
        lambda: desk.execute("1", timeout=101),
        lambda: desk.execute("1", idempotency_key="a\nb"),
        lambda: desk.act("reply", message=object()),
        lambda: desk.act("reply", message="x" * (2 << 20)),
        lambda: desk.act("reply", message=deep),
        lambda: desk.fork(0),
    ]:
        with pytest.raises(errors.InvalidInput):
            attempt()
    assert len(desk.trace()) == 1


def test_a_wrong_start_leaves_nothing_behind(own_site):
    with own_site.open() as orch:
        for arguments, options, kind, hint in [
            (("suport-desk", "x"), {}, errors.NotFound, "Did you mean 'support-desk'?"),
            (("support-desk", "incident_triage"), {}, errors.NotFound, "'incident-triage'"),
            (("support-desk", "incident-triage", -1), {}, errors.InvalidInput, "'seed'"),
            (("support-desk", "x"), {"limits": {"step": 1}}, errors.InvalidInput, "'steps'"),
            (("support-desk", "x"), {"limits": {"steps": 0}}, errors.InvalidInput, ">= 1"),
        ]:
            with pytest.raises(kind) as refusal:
                orch.start(*arguments, **options)
            assert hint in str(refusal.value)
        with pytest.raises(errors.NotFound):
            orch.episode("ep_none")
        assert orch.episodes() == []
        assert own_site.containers() == set()


def test_closing_cancels_what_was_not_detached(own_site):
    with own_site.open() as orch:
        with orch.start("support-desk", "incident-triage") as left:
            pass
        forgotten = orch.start("support-desk", "incident-triage")
        detached = orch.start("support-desk", "incident-triage", detach=True)

    assert own_site.containers() == {detached.container_id}
    with own_site.open() as orch:
        newest_first = [(info.id, info.status) for info in orch.episodes()]
        assert newest_first == [
            (detached.id, "running"),
            (forgotten.id, "cancelled"),
            (left.id, "cancelled"),
        ]
        assert [info.id for info in orch.episodes(before=detached.id, limit=1)] == [forgotten.id]
        assert orch.episode(left.id).info().result.score is None
        with pytest.raises(errors.EpisodeEnded, match="cancelled"):
            orch.episode(left.id).submit()


def test_the_seeds_alone_decide_the_task(orch):
    def ticket(**seeds):
        with orch.start("support-desk", "incident-triage", **seeds) as episode:
            return [episode.act("get_ticket", ticket_id=f"TCK-{n}") for n in (100, 1000)]

    first, again, other_task, other_data = (
        ticket(seed=1),
        ticket(seed=1),
        ticket(seed=2),
        ticket(seed=1, data_seed=5),
    )

    assert first == again
    assert (first[0] != other_task[0], first[1] == other_task[1]) == (True, True)
    assert first[1] != other_data[1]
