"""Our own paths, with the store, validation and every safety default on."""

import json
import os
import secrets
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import docker

from benchmarks.timing import STEPS_PER_EPISODE, Samples, container_megabytes
from orchestrator import BatchStep, Episode, Orchestrator
from orchestrator.core.controller import Controller
from orchestrator.settings import Settings
from sandbox_runtime.protocol.records import Limits

TASK = ("support-desk", "incident-triage")
READS = "for n in range(100): apis.desk.get_ticket(ticket_id=f'TCK-{1000 + n}')"
SETTLE_SECONDS = 0.3


def floor(samples: Samples, home: Path) -> None:
    """The engine creating and starting a container with our options, in which nothing runs."""
    with closing(Controller(Settings.load(home=home))) as controller:
        engine, spec = controller.engines.default, controller.blueprints.spec(Limits(), [])
        for _ in range(30):
            bare = replace(spec, name=secrets.token_hex(8), command=["sleep", "9"])
            with samples.timing("bare container: create and start"):
                container = engine.create(bare)
                engine.start(container)
            engine.remove(container)
            time.sleep(SETTLE_SECONDS / 3)


def cold_start(samples: Samples, orch: Orchestrator, name: str, environment: str | Path) -> None:
    orch.environment(environment)
    for seed in range(30):
        with samples.timing(name):
            episode = orch.start(environment, TASK[1], seed)
            run(episode, "apis.desk.get_ticket(ticket_id='TCK-100')")
        episode.cancel()
        time.sleep(SETTLE_SECONDS)


def warm_start(samples: Samples, orch: Orchestrator, name: str, environment: str | Path) -> None:
    for seed in range(31):
        with samples.timing(name):
            episode = orch.start(environment, TASK[1], seed)
        episode.cancel()
        time.sleep(2 * SETTLE_SECONDS)
    del samples[name][0]  # the start that told the pool what to keep warm


def operations(samples: Samples, orch: Orchestrator, suffix: str = "") -> None:
    for seed in range(4):
        with orch.start(*TASK, seed) as episode:
            run(episode, "numbers = list(range(10_000))")
            mark = episode.checkpoint()
            for _ in range(400):
                with samples.timing(f"x=1{suffix}"):
                    run(episode, "x=1")
            for _ in range(100):
                with samples.timing(f"act{suffix}"):
                    episode.act("get_ticket", ticket_id="TCK-100")
            for _ in range(25):
                with samples.timing(f"100 API reads{suffix}"):
                    run(episode, READS)
            solution = episode.solution()
            for _ in range(25):
                with samples.timing(f"restore{suffix}"):
                    episode.restore(mark)
                run(episode, solution)
                with samples.timing(f"evaluate{suffix}"):
                    assert episode.evaluate().passed
                with samples.timing(f"diff{suffix}"):
                    episode.diff()
                with samples.timing(f"checkpoint{suffix}"):
                    episode.checkpoint()
            with samples.timing(f"fork(4){suffix}"):
                twins = episode.fork(4)
            for _ in range(25):
                with samples.timing(f"batch of 4 x=1{suffix}"):
                    orch.batch([BatchStep(twin.id, code="x=1") for twin in twins])
            with samples.timing(f"submit{suffix}"):
                episode.submit()
            for twin in twins:
                twin.cancel()
        time.sleep(SETTLE_SECONDS)


def memory(samples: Samples, orch: Orchestrator, name: str, environment: str | Path) -> None:
    """An idle episode that has taken a step, so it holds a paused copy of its kernel too."""
    before = _megabytes_outside_containers()
    episodes = [orch.start(environment, TASK[1], seed) for seed in range(20)]
    for episode in episodes:
        run(episode, "ticket = apis.desk.get_ticket(ticket_id='TCK-100')")
    time.sleep(1)
    samples[f"{name}: engine's share, MB"].append((_megabytes_outside_containers() - before) / 20)
    with closing(docker.APIClient()) as api:
        samples[f"{name}, MB"] = [container_megabytes(api, one.container_id) for one in episodes]
    for episode in episodes:
        episode.cancel()


def throughput(samples: Samples, home: Path, name: str, episodes: int, *, reuse: bool) -> None:
    """Each episode solves its task and is graded. The time includes removing the containers."""

    def play(seed: int) -> None:
        with orch.start(*TASK, seed, reuse=reuse) as episode:
            solving = episode.solution().splitlines()
            for code in ["x=1"] * (STEPS_PER_EPISODE - len(solving)) + solving:
                run(episode, code)
            assert episode.submit().passed

    for _ in range(3):
        with Orchestrator(home=home) as orch:
            samples.throughput(name, play, episodes, then=orch.close)


def command_line(samples: Samples, home: Path, url: str) -> None:
    def call(*words: str, **variables: str) -> str:
        environment = os.environ | {"ORCHESTRATOR_HOME": str(home), **variables}
        command = [sys.executable, "-m", "orchestrator", *words]
        return subprocess.run(
            command, env=environment, check=True, capture_output=True
        ).stdout.decode()

    for name, variables in (("embedded", {}), ("with a server", {"ORCHESTRATOR_URL": url})):
        started = call("episodes", "start", TASK[0], "--task", TASK[1], "--json", **variables)
        episode = json.loads(started)["id"]
        for _ in range(10):
            with samples.timing(f"CLI act, {name}"):
                call("episodes", "act", episode, "get_ticket", "ticket_id=TCK-100", **variables)
            with samples.timing("CLI --help"):
                call("--help")
        call("episodes", "cancel", episode, **variables)


@contextmanager
def server(home: Path) -> Iterator[str]:
    command = [sys.executable, "-u", "-m", "orchestrator", "serve", "--port", "0"]
    environment = os.environ | {"ORCHESTRATOR_HOME": str(home)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield process.stdout.readline().split()[-1]
        finally:
            process.terminate()


def run(episode: Episode, code: str) -> None:
    error = episode.execute(code).error
    assert error is None, error


def _megabytes_outside_containers() -> float:
    """Proportional set sizes of the other processes that share our pid namespace."""
    ours, kilobytes = os.readlink("/proc/self/ns/pid"), 0
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):
            if process.name != str(os.getpid()) and os.readlink(process / "ns/pid") == ours:
                kilobytes += int((process / "smaps_rollup").read_text().split("Pss:")[1].split()[0])
    return kilobytes / 1024
