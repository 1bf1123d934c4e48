"""Transactions, checks and allowances."""

import pytest

from orchestrator import errors

pytestmark = pytest.mark.quick


def test_a_call_that_fails_leaves_no_write_and_no_traceback(lab):
    with pytest.raises(errors.ActionFailed, match="Refused after a write"):
        lab.act("add_then_refuse")
    step = lab.execute("apis.lab.add_then_break()")

    assert "changed nothing" in step.error.message
    assert "canary" not in step.error.message
    assert lab.diff().added == []
    assert lab.act("add", name="done")["id"] == 4


def test_reads_log_ins_and_incidental_columns_never_fail_a_task(lab):
    lab.execute("apis.lab.items(); apis.lab.log_in(); apis.lab.look(1); apis.lab.add('done')")
    assert {row.table for row in lab.diff().added} == {"lab.Login", "lab.Item"}
    assert lab.submit().passed


@pytest.mark.parametrize(
    ("code", "stray"),
    [
        ("apis.lab.add('done')", "added lab.Item 5"),
        ("apis.lab.add('other')", "added lab.Item 5"),
        ("apis.lab.remove(2)", "removed lab.Item 2"),
        ("apis.lab.rename(2, 'other')", "changed name of lab.Item 2"),
    ],
)
def test_a_change_that_was_not_allowed_fails_the_task(lab, code, stray):
    lab.execute(f"apis.lab.add('done'); {code}")
    result = lab.submit()
    assert (result.status, result.score, result.checks[-1].message) == ("failed", 0.5, stray)


def test_whatever_goes_wrong_in_a_check_fails_that_check_alone(orch):
    with orch.start("lab", "odd-checks") as episode:
        episode.act("items")
        result = episode.submit()

    assert result.status == "failed"
    assert [check.passed for check in result.checks] == [False, False, False, False, True, True]
    assert result.checks[0].message.startswith("IndexError")


def test_an_action_that_two_apps_have_needs_its_app(lab):
    with pytest.raises(errors.ActionFailed, match=r"lab\.ping, annex\.ping|annex\.ping, lab\.ping"):
        lab.act("ping")
    assert lab.act("annex.ping") == "annex"


def test_state_and_diff_are_capped_without_an_error_of_ours(lab):
    step = lab.execute("while True: apis.lab.add_large(5)")

    assert "storage is full" in step.error.message
    assert "too large" in lab.execute("apis.lab.items()").error.message
    assert lab.submit().status == "failed"
    assert lab.diff().truncated


@pytest.mark.parametrize(
    ("names", "passed"), [("xy", True), ("yx", True), ("xx", True), ("yy", False), ("xyx", False)]
)
def test_the_order_of_new_rows_does_not_decide_which_allowance_they_use(orch, names, passed):
    with orch.start("lab", "overlapping-allowances") as episode:
        episode.execute(f"for name in {names!r}: apis.lab.add(name)")
        assert episode.submit().passed == passed


def test_numbers_that_cannot_be_stored_or_logged_are_refused(lab):
    for code in (
        "requester.post('/lab/add?name=a&size=nan')",
        "requester.post('/lab/add?name=a&size=inf')",
        "apis.lab.grow(1, 1e308)",
    ):
        assert lab.execute(code).error
    assert (lab.submit().status, lab.diff().added, lab.diff().changed) == ("failed", [], [])


def test_an_apps_bug_is_in_the_owners_logs(lab):
    lab.execute("apis.lab.add_then_break()")
    assert "in add_then_break" in lab.submit().logs
