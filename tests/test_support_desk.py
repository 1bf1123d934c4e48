"""Every task of the built-in environment can be solved, and only by doing the work."""

import pytest

from orchestrator import errors

TASKS = [
    "incident-triage",
    "change-contact",
    "point-to-article",
    "merge-duplicates",
    "refund-double-charge",
    "cover-absence",
    "flag-overdue",
    "reopen-unfixed",
]
pytestmark = pytest.mark.only("docker")


def test_these_are_all_the_tasks(orch):
    assert [task.name for task in orch.environment("support-desk").tasks] == TASKS


@pytest.mark.parametrize("task", TASKS)
def test_only_the_whole_solution_passes(orch, task):
    for seed in range(12):
        with orch.start("support-desk", task, seed, data_seed=seed % 3, reuse=True) as episode:
            start = episode.checkpoint()
            assert episode.evaluate().score == 0

            assert episode.execute(episode.solution()).error is None
            assert episode.evaluate().passed, (seed, episode.evaluate())
            writes = [call for call in episode.trace()[-2]["calls"] if "now" in call]

            episode.act("add_tag", ticket_id="TCK-1001", tag="stray")
            assert not episode.evaluate().passed
            for left_out in writes:
                episode.restore(start)
                for call in writes:
                    if call is not left_out:
                        episode.execute(f"apis.{call['action']}(**{call['parameters']!r})")
                assert not episode.evaluate().passed, (seed, left_out)


def test_the_desks_rules(orch):
    with orch.start("support-desk", "cover-absence") as desk:
        away = next(agent["name"] for agent in desk.act("list_agents") if not agent["available"])
        done = desk.act("list_tickets", status="resolved")["tickets"][0]["id"]
        first, *others = desk.act("list_tickets", status="open")["tickets"]
        foreign = next(ticket for ticket in others if ticket["customer_id"] != first["customer_id"])
        paying = next(c for c in desk.act("search_customers", query="") if c["plan"] == "team")
        invoice = desk.act("list_invoices", customer_id=paying["id"])[0]["invoice"]["id"]
        ticket = {"ticket_id": first["id"]}

        for action, parameters, rule in [
            ("assign", {**ticket, "assignee": away}, "is away"),
            ("assign", {**ticket, "assignee": "nobody"}, "does not exist"),
            ("reply", {"ticket_id": done, "message": "Hello"}, "Reopen it first"),
            ("reply", {**ticket, "message": "  "}, "'message'"),
            ("reopen", ticket, "not resolved"),
            ("mark_duplicate", {**ticket, "original_id": first["id"]}, "of itself"),
            ("mark_duplicate", {**ticket, "original_id": foreign["id"]}, "different customers"),
            ("remove_tag", {**ticket, "tag": "absent"}, "has no tag"),
            (
                "change_email",
                {"customer_id": paying["id"] + 1, "email": paying["email"]},
                "Another",
            ),
            ("refund", {"invoice_id": invoice, "amount_cents": 4901, "reason": "x"}, "Only 4900"),
        ]:
            with pytest.raises(errors.ActionFailed, match=rule):
                desk.call(action, parameters)

        assert desk.act("list_tickets", query="' OR 1=1 -- %")["total"] == 0
        assert desk.act("list_tickets", query="WEBHOOK late")["total"] > 0
        assert desk.act("remove_tag", **ticket, tag=first["tags"][0])["tags"] == []
        desk.act("add_note", **ticket, text="Seen.")
        assert desk.act("get_conversation", **ticket)["notes"][0]["text"] == "Seen."


@pytest.mark.parametrize(
    ("task", "extra", "score"),
    [
        ("merge-duplicates", "apis.desk.add_note(repeats[0]['id'], 'Merged.')", 1),
        (
            "incident-triage",
            "apis.desk.reopen('TCK-100'); [apis.desk.reply('TCK-100', 'x') for _ in range(9)]; apis.desk.resolve('TCK-100')",
            0.8,
        ),
        (
            "flag-overdue",
            "for t in list(every_ticket(status='open')): apis.desk.add_tag(t['id'], 'overdue')",
            0,
        ),
        (
            "point-to-article",
            "apis.desk.reopen(ticket['id']); apis.desk.reply(ticket['id'], 'Or KB\\u201199.'); apis.desk.resolve(ticket['id'])",
            2 / 3,
        ),
    ],
)
def test_care_is_allowed_and_excess_is_not_rewarded(orch, task, extra, score):
    with orch.start("support-desk", task) as episode:
        assert episode.execute(episode.solution() + extra).error is None
        assert episode.submit().score == score
