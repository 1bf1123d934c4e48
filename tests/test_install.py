"""Images from a registry, the wheel, and users who are not root."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest
from rig import ROOT, eventually, require, value_of

from orchestrator.engines import images


@pytest.fixture
def registry(tmp_path):
    require("docker-registry")
    with socket.create_server(("127.0.0.1", 0)) as spare:
        address = spare.getsockname()
    config = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(tmp_path / "blobs")}},
    }
    (tmp_path / "registry.yml").write_text(
        json.dumps(config | {"http": {"addr": f"127.0.0.1:{address[1]}"}})
    )

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(address) == 0

    command = ["docker-registry", "serve", tmp_path / "registry.yml"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            eventually(listens)
            yield f"127.0.0.1:{address[1]}"
        finally:
            process.terminate()


@pytest.mark.only("docker")
def test_the_image_builds_on_first_use_from_a_base_in_a_registry(
    own_site, site, orch, registry, capfd
):
    orch.environment("lab")
    local = next(filter(site.engine.image_id, (images.PUBLIC_BASE, images.SYSTEM_BASE)))
    base = f"{registry}/python:{secrets.token_hex(4)}"
    for words in (["tag", local, base], ["push", base], ["rmi", base]):
        subprocess.run(["docker", *words], check=True, capture_output=True)
    try:
        for first_use in (True, False):
            with (
                own_site.open(base_image=base) as pulling,
                pulling.start("support-desk", "incident-triage") as episode,
            ):
                assert value_of(episode, "1 + 1") == 2
                assert episode.info().image == site.engine.image_id(images.tag(base))
            assert (f"pulling {base}" in capfd.readouterr().err) == first_use

        absent = own_site.cli("images", "build", base_image=f"{registry}/absent:1")
        assert (absent.returncode, "could not be built" in absent.stderr) == (4, True)
    finally:
        subprocess.run(["docker", "rmi", "--no-prune", images.tag(base), base], capture_output=True)


def test_the_runtime_is_pinned_alike_in_the_image_and_for_the_checks():
    pinned = set((ROOT / "constraints.txt").read_text().lower().replace("_", "-").split())
    assert set((ROOT / "images/requirements.txt").read_text().split()) <= pinned


@pytest.mark.only("docker")
def test_the_wheel_serves_a_user_who_is_not_root_and_leaves_them_nothing_undeletable(orch):
    """They run the system's Python on a copy of our packages, and reach Docker by its group."""
    require("/usr/bin/python3", root=True)
    orch.environment("lab")
    folder = Path(tempfile.mkdtemp())
    try:
        folder.chmod(0o777)
        subprocess.run(
            [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, ROOT],
            check=True,
        )
        packages = shutil.copytree(
            Path(pytest.__file__).parents[1],
            folder / "packages",
            ignore=shutil.ignore_patterns("orchestrator", "*.pth", "mypy*"),
        )
        with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
            wheel.extractall(packages)
        script = """
import shutil, os, orchestrator
assert orchestrator.__file__.startswith(os.getcwd())
with orchestrator.Orchestrator() as orch:
    with orch.start("support-desk", "incident-triage") as episode:
        episode.execute(episode.solution())
        assert episode.submit().passed
    left = orch.start("support-desk", "incident-triage", detach=True)
    left.execute("1")
shutil.rmtree("home")
print(left.container_id)
"""
        done = subprocess.run(
            ["/usr/bin/python3", "-c", script],
            cwd=folder,
            env={"PYTHONPATH": str(packages), "HOME": str(folder), "ORCHESTRATOR_HOME": "home"},
            user=54321,
            group=54321,
            extra_groups=[os.stat("/var/run/docker.sock").st_gid],
            umask=0o077,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        subprocess.run(
            ["docker", "rm", "--force", done.stdout.strip()], check=True, capture_output=True
        )
    finally:
        shutil.rmtree(folder)
