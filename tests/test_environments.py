"""Environments as authors write, break and edit them."""

import shutil

import pytest
from rig import LAB

from orchestrator import errors

pytestmark = pytest.mark.only("docker")


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(LAB, tmp_path / "mine")


def append(path, text):
    path.write_text(path.read_text() + text)


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("environment.toml", "verison = 2", "Did you mean 'version'?"),
        ("environment.toml", "[limits]\nmemory_mb = 1", "'memory_mb': Expected `int` >= 64"),
        ("environment.toml", "name = ", "not valid TOML"),
        ("apps.py", "def (", r"apps.py, line \d+: SyntaxError"),
        ("apps.py", "@lab.api\ndef untyped(ctx, what): pass", "'what' of lab.untyped needs a type"),
        ("apps.py", "other = App('lab', '')", "'lab' is taken"),
        ("apps.py", "import os; os._exit(0)", "app server (died|was gone)"),
        ("data.py", "    ctx.db.add(Item, name=7)", r"data.py, line \d+: ValidationError"),
    ],
)
def test_a_mistake_is_named(orch, folder, file, text, cause):
    append(folder / file, text + "\n")
    with pytest.raises(errors.InvalidEnvironment, match=cause.replace("?", r"\?")):
        orch.start(folder, "add-one")


def test_a_link_cannot_carry_a_file_of_the_host_into_a_container(orch, folder, tmp_path):
    (tmp_path / "canary").write_text("private")
    (folder / "notes.txt").symlink_to(tmp_path / "canary")
    with pytest.raises(errors.InvalidEnvironment, match="not a plain file"):
        orch.start(folder, "add-one")


def test_the_controller_never_runs_an_environments_code(orch, folder, tmp_path):
    append(
        folder / "apps.py",
        f"if os.path.exists({str(tmp_path)!r}): open({str(tmp_path / 'ran')!r}, 'w')\n",
    )
    assert orch.environment(folder).tasks
    with orch.start(folder, "add-one") as episode:
        episode.submit()
    assert not (tmp_path / "ran").exists()


def test_an_edit_reaches_new_episodes_alone_and_needs_no_new_image(orch, folder):
    with orch.start(folder, "add-one") as before:
        append(folder / "apps.py", "@lab.api\ndef novel(ctx: Context) -> int: return 1\n")
        with orch.start(folder, "add-one") as after, before.fork()[0] as twin:
            assert after.act("novel") == 1
            assert "Unknown action" in twin.execute("apis.lab.novel()").error.message
            assert after.info().image == before.info().image
            assert after.info().environment_digest != before.info().environment_digest


def test_apps_and_tasks_may_be_packages_and_the_manifest_sets_limits(orch, folder):
    (folder / "tasks").mkdir()
    (folder / "tasks.py").rename(folder / "tasks" / "simple.py")
    (folder / "environment.toml").write_bytes(
        b'\xef\xbb\xbfname = "mine"\r\nversion = "2"\r\n\r\n[limits]\r\nsteps = 7\r\ncalls = 8\r\n'
    )

    with orch.start(folder, "add-one", limits={"calls": 9}) as episode:
        limits = episode.info().limits

    assert (limits.steps, limits.calls) == (7, 9)
