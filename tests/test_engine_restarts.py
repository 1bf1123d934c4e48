"""Engines of our own are stopped and started under live episodes."""

import gc
import shutil
import socket
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from rig import LAB, Site, eventually, require, value_of

from orchestrator import errors
from orchestrator.engines import images

# The docker package leaves a socket open when it cannot connect.
pytestmark = pytest.mark.filterwarnings("ignore:unclosed <socket:ResourceWarning")


@pytest.fixture
def short_folder():
    """A socket's path has about a hundred characters at most."""
    folder = Path(tempfile.mkdtemp(prefix="engine"))
    yield folder
    gc.collect()
    shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def running(command, path):
    def answers():
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(path)) == 0

    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            eventually(answers, 60)
            yield process
        finally:
            process.terminate()


@pytest.mark.only("docker")
def test_a_docker_restart_errors_its_episodes_and_new_ones_start(lab, short_folder):
    require("dockerd", "unshare", root=True)
    path = short_folder / "docker.sock"
    (short_folder / "daemon.json").write_text("{}")
    # In a network namespace of its own, or `--bridge=none` deletes the real daemon's bridge.
    daemon = [
        "unshare",
        "--net",
        "--mount",
        "--propagation=slave",
        "dockerd",
        f"--host=unix://{path}",
        "--iptables=false",
        "--bridge=none",
        "--ip-forward=false",
    ]
    daemon += [f"--data-root={short_folder}/data", f"--exec-root={short_folder}/run"]
    daemon += [f"--pidfile={short_folder}/pid", f"--config-file={short_folder}/daemon.json"]
    daemon += [f"--containerd-namespace={short_folder.name}"]
    site = Site("docker", short_folder / "home", engine_url=f"unix://{path}")

    with site.open() as orch:
        with running(daemon, path):
            copy = f"docker save {images.tag(None)} | docker --host unix://{path} load"
            subprocess.run(copy, shell=True, check=True, capture_output=True)
            attached = orch.start(LAB, "add-one")
            attached.execute("x = 1")
            detached = site.cli_json("episodes", "start", LAB, "--task", "add-one")["id"]

        with pytest.raises(errors.EpisodeErrored):
            attached.execute("x")
        assert value_of(lab, "1") == 1
        while_down = site.cli("episodes", "execute", detached, "1")
        assert (while_down.returncode, "does not answer" in while_down.stderr) == (4, True)
        with pytest.raises(errors.EngineUnavailable):
            orch.start(LAB, "add-one")

        with running(daemon, path), closing(site):
            assert value_of(orch.start(LAB, "add-one"), "2") == 2
            assert site.cli_json("gc")["episodes"] == [detached]
            assert [info.status for info in orch.episodes()] == ["running", "errored", "errored"]
            assert [event["type"] for event in attached.trace()] == ["start", "step", "end"]
            orch.close()
            assert site.containers() == set()


@pytest.mark.only("podman")
def test_episodes_outlive_a_restart_of_podmans_service(back_end, short_folder):
    path = short_folder / "podman.sock"
    service = ["podman", "system", "service", "--time=0", f"unix://{path}"]
    site = Site(back_end, short_folder / "home", engine_url=f"unix://{path}")

    with site.open() as orch:
        with running(service, path) as first:
            episode = orch.start(LAB, "add-one")
            episode.execute("x = 1")
            first.kill()
        path.unlink()
        with running(service, path), closing(site):
            assert value_of(episode, "x") == 1
            orch.close()


@pytest.mark.only("podman")
def test_with_no_engine_running_podmans_service_is_started_on_a_private_socket(
    own_site, short_folder, monkeypatch
):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{short_folder}/none.sock")
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(short_folder))

    found = {finding["name"]: finding for finding in own_site.cli_json("doctor", engine="auto")}

    assert f"at unix://{short_folder}/" in found["engine"]["found"]
    [folder] = short_folder.glob("sandbox-orchestrator-*")
    assert folder.stat().st_mode & 0o777 == 0o700


@pytest.mark.only("docker")
def test_with_no_engine_installed_the_error_says_what_to_do(own_site, short_folder, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{short_folder}/none.sock")
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(short_folder))
    monkeypatch.setenv("PATH", str(short_folder))

    for words in (["doctor"], ["episodes", "start", "support-desk", "--task", "incident-triage"]):
        done = own_site.cli(*words, engine="auto")
        assert (done.returncode, "install Podman" in done.stdout + done.stderr) == (4, True)
    monkeypatch.undo()
    assert own_site.cli_json("episodes", "list") == []
