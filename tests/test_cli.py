"""The command line: one process a command, with no server unless one is named."""

import json
import shutil

import pytest
from rig import API_KEY, LAB

START = ("episodes", "start", "support-desk", "--task", "incident-triage")


@pytest.mark.parametrize("through", ["embedded", "server"])
def test_an_episode_across_commands(site, shared, back_end, through, tmp_path):
    where = {"url": shared.url(back_end), "api_key": API_KEY} if through == "server" else {}

    def run(*words, code=0, **options):
        done = site.cli(*words, **where, **options)
        assert done.returncode == code, done.stderr
        return done.stdout

    episode = run(*START, "--seed", "7", "--limit", "steps=50").split()[0]
    assert '"critical"' in run(
        "episodes", "act", episode, "set_priority", "ticket_id=TCK-100", "priority=critical"
    )
    assert (
        json.loads(run("episodes", "act", episode, "get_customer", "customer_id:=1", "--json"))[
            "result"
        ]["id"]
        == 1
    )
    run("episodes", "execute", episode, "-", stdin="\ufeffx = 1\r\n")
    mark = run("episodes", "checkpoint", episode).strip()
    assert (
        run("episodes", "execute", episode, "x = 2; print('\\x1b[2J'); 1/0", code=1) == "\\x1b[2J\n"
    )
    run("episodes", "restore", episode, mark)
    [twin] = json.loads(run("episodes", "fork", episode, "--json"))
    (tmp_path / "batch").write_text(
        "\n\n".join(json.dumps({"episode": one, "code": "x"}) for one in (episode, twin["id"]))
    )
    assert [
        answer["step"]["output"]
        for answer in json.loads(run("episodes", "batch", tmp_path / "batch", "--json"))
    ] == ["1\n"] * 2
    assert "cancelled" in run("episodes", "cancel", twin["id"])
    assert "priority: 'normal' -> 'critical'" in run("episodes", "diff", episode)
    assert "score 0.25" in run("episodes", "evaluate", episode)
    assert "FAIL  the ticket is resolved" in run("episodes", "submit", episode)
    run("episodes", "execute", episode, "x", code=3)
    assert episode in run("episodes", "list", "--status", "failed")
    assert json.loads(run("episodes", "show", episode, "--json"))["limits"]["steps"] == 50

    trace = run("traces", "export", episode)
    run("traces", "export", episode, "--folder", tmp_path / "files")
    assert (tmp_path / "files/trace.jsonl").read_text() == trace
    for source in (episode, tmp_path / "files"):
        assert "5 steps matches" in run("traces", "replay", source)
    (tmp_path / "edited").write_text(trace.replace("x = 1", "x = 3"), newline="\r\n")
    assert "Step 5 differs" in run("traces", "replay", tmp_path / "edited", code=1)


@pytest.mark.only("docker")
def test_mistakes_exit_with_2_and_name_the_cause(site, tmp_path):
    (tmp_path / "half").write_text('\n{"type": "start"')
    for words, hint in [
        (("episodes", "start", "suport-desk", "--task", "x"), "Did you mean 'support-desk'?"),
        ((*START, "--limit", "steps=many"), "not JSON"),
        (("episodes", "act", "ep_1", "reply", "message"), "name=text"),
        (("episodes", "execute", "ep_1"), "--file"),
        (("episodes", "execute", "ep_1", "--file", tmp_path / "none"), "cannot be read"),
        (("episodes", "show", "ep_1"), "no episode 'ep_1'"),
        (("episodes", "list", "--status", "done"), "'status'"),
        (("traces", "replay", tmp_path / "half"), "Line 2"),
        (("environments", "add", "Bad Name", LAB), "lower-case"),
        (("environments", "add", "empty", tmp_path), "environment.toml cannot be read"),
    ]:
        done = site.cli(*words)
        assert (done.returncode, hint in done.stderr, "Traceback" in done.stderr) == (
            2,
            True,
            False,
        ), done.stderr
    assert json.loads(site.cli("episodes", "show", "ep_1", "--json").stdout)["status"] == 404


@pytest.mark.gvisor
def test_doctor_reads_the_limits_back(site):
    found = {finding["name"]: finding for finding in site.cli_json("doctor")}
    assert all(finding["ok"] for finding in found.values())
    assert (found["network"]["found"], found["scratch limit"]["found"]) == ("none", "64 MB")


@pytest.mark.only("docker")
def test_environments_are_listed_shown_and_added(own_site, tmp_path):
    folder = shutil.copytree(LAB, tmp_path / "mine")
    assert own_site.cli("environments", "add", "mine", folder).returncode == 0
    assert own_site.cli("environments", "add", "support-desk", folder).returncode == 3
    assert {"mine", "support-desk"} <= {
        one["name"] for one in own_site.cli_json("environments", "list")
    }
    shown = own_site.cli("environments", "show", "mine").stdout
    assert ("add-one" in shown, "lab.rename" in shown) == (True, True)


@pytest.mark.only("docker")
def test_settings_come_from_a_file_unless_a_variable_is_set(own_site):
    own_site.home.mkdir()
    config = own_site.home / "config.toml"
    config.write_bytes(b'\xef\xbb\xbf\r\nURL = "ftp://from-the-file"\r\n')
    assert "from-the-file" in own_site.cli("episodes", "list").stderr
    assert "from-a-variable" in own_site.cli("episodes", "list", url="from-a-variable").stderr
    config.write_text("max_episode = 3")
    assert "Did you mean 'max_episodes'?" in own_site.cli("episodes", "list").stderr
    config.unlink()
