"""The manual's examples run, and its tables match the code."""

import re
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest
from rig import ROOT

from orchestrator.settings import Settings
from sandbox_runtime.protocol.records import Limits

pytestmark = pytest.mark.only("docker")
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE
    )


def run(site, command, folder):
    variables = site.variables()
    variables["PATH"] = f"{Path(sys.executable).parent}:{variables['PATH']}"
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("page", ["README.md", "docs/episodes.md", "docs/branching.md"])
def test_python_examples(own_site, tmp_path, page):
    assert blocks(page, "python")
    run(own_site, [sys.executable, "-c", "\n".join(blocks(page, "python"))], tmp_path)
    assert own_site.containers() == set()


def test_shell_example(own_site, tmp_path):
    [script] = blocks("docs/interfaces.md", "sh")
    assert "3 steps matches" in run(own_site, ["sh", "-ec", script], tmp_path)


def test_the_authoring_example_is_a_working_environment(orch, tmp_path):
    text = (ROOT / "docs/authoring.md").read_text()
    for name, content in re.findall(
        r"^`(\w+\.\w+)`\n\n```\w+\n(.*?)^```", text, re.DOTALL | re.MULTILINE
    ):
        (tmp_path / name).write_text(content)

    with orch.start(tmp_path, "borrow-a-book") as episode:
        assert episode.evaluate().score == 0
        episode.execute(episode.solution())
        assert episode.submit().passed


def test_the_demo_shows_verdicts_checks_and_diffs(own_site, tmp_path):
    shown = run(own_site, [sys.executable, ROOT / "examples/demo.py"], tmp_path)
    assert (shown.count("passed, score 1.00"), shown.count("failed, score 0.80")) == (3, 1)
    assert "FAIL  nothing else changed" in shown
    assert "priority: 'normal' -> 'critical'" in shown


def test_the_tables_of_limits_and_settings_are_complete():
    episodes, operating = (
        (ROOT / "docs" / page).read_text() for page in ("episodes.md", "operating.md")
    )
    for name, default in msgspec.structs.asdict(Limits()).items():
        assert f"| `{name}` | {default} |" in episodes
    assert [name for name in Settings.model_fields if f"`{name}`" not in operating] == []


def test_links_lead_somewhere():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = (page.parent / file if file else page).read_text()
            headings = [
                heading.lower().replace(" ", "-")
                for heading in re.findall(r"^#+ (.*)", target, re.MULTILINE)
            ]
            assert not anchor or anchor in headings, (page.name, anchor)
