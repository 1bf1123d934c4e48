"""Many episodes against a real server, with kernels, containers and the server killed at random.

Afterwards each trace is compared with what its client was told. Exits with 1 on any finding.
"""

import argparse
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import tenacity

from benchmarks.product import TASK
from orchestrator import Episode, Orchestrator, errors
from orchestrator.core.controller import Controller
from orchestrator.settings import Settings

STEP = "n = globals().get('n', 0) + 1; apis.desk.add_note('TCK-100', str(n)); n"
KERNEL_KILLS = ["import os; os._exit(1)", "import os; os.kill(-1, 9); os._exit(1)"]
STEPS = 10
CLIENTS = 16
SERVER_KILLS = 4
MAX_MEMORY_GROWTH = 1.1

patiently = tenacity.Retrying(
    retry=tenacity.retry_if_exception_type((errors.ServerUnavailable, errors.AtCapacity)),
    stop=tenacity.stop_after_delay(300),
    reraise=True,
)


class Server:
    def __init__(self, home: str) -> None:
        with socket.create_server(("127.0.0.1", 0)) as spare:
            self._port = spare.getsockname()[1]
        self._home = home
        self.url = f"http://127.0.0.1:{self._port}"
        self._start()

    def kill_and_restart(self) -> None:
        self.stop(signal.SIGKILL)
        self._start()

    def stop(self, how: int) -> None:
        self._process.send_signal(how)
        self._process.communicate()

    def megabytes(self) -> float:
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(status.split("VmRSS:")[1].split()[0]) / 1024

    def _start(self) -> None:
        command = [sys.executable, "-u", "-m", "orchestrator", "serve", f"--port={self._port}"]
        variables = os.environ | {"ORCHESTRATOR_HOME": self._home}
        self._process = subprocess.Popen(command, env=variables, stdout=subprocess.PIPE)
        assert self._process.stdout
        self._process.stdout.readline()


@dataclass
class Play:
    """What one client did, and was told."""

    episode: Episode
    acknowledged: list[str] = field(default_factory=list)
    container_killed: bool = False


class Soak:
    """Keeps `alive` episodes open, and steps one of them at random from each of a few threads."""

    def __init__(self, orch: Orchestrator, engine: str, episodes: int, alive: int) -> None:
        self._orch, self._engine, self._alive = orch, engine, alive
        self._numbers = iter(range(episodes))
        self._open: list[Play] = []
        self._lock = threading.Lock()
        self.finished: list[Play] = []
        self.kills: Counter[str] = Counter()

    def fill(self) -> None:
        with ThreadPoolExecutor(CLIENTS) as threads:
            list(threads.map(lambda _: self._start_one(), range(self._alive)))

    def work(self, seed: int) -> None:
        dice = random.Random(seed)
        while True:
            with self._lock:
                if not self._open:
                    return
                play = self._open.pop(dice.randrange(len(self._open)))
            if self._advance(play, dice):
                self._open.append(play)
            else:
                self.finished.append(play)
                self._start_one()

    def _start_one(self) -> None:
        if (number := next(self._numbers, None)) is not None:
            options = {"detach": True, "idempotency_key": f"start-{number}"}
            self._open.append(Play(patiently(self._orch.start, *TASK, number, **options)))

    def _advance(self, play: Play, dice: random.Random) -> bool:
        episode, done = play.episode, len(play.acknowledged)
        try:
            if dice.random() < 0.02:
                self.kills["kernels"] += 1
                patiently(
                    episode.execute, dice.choice(KERNEL_KILLS), idempotency_key=f"kill-{done}"
                )
            if dice.random() < 0.005:
                self.kills["containers"] += 1
                play.container_killed = True
                kill = [self._engine, "kill", episode.container_id]
                subprocess.run(kill, capture_output=True, check=True)
            if done == STEPS:
                patiently(episode.submit)
                return False
            step = patiently(episode.execute, STEP, idempotency_key=f"step-{done}")
        except errors.EpisodeErrored:
            return False
        play.acknowledged.append(step.output)
        return True


def audit(play: Play) -> str | None:
    *events, end = play.episode.trace()
    counted = [f"{number + 1}\n" for number in range(len(play.acknowledged))]
    traced = [event["output"] for event in events if event.get("code") == STEP]
    if not play.acknowledged == traced == counted:
        return f"was told {play.acknowledged}, and the trace has {traced}"
    if (end["result"]["status"] == "errored") != play.container_killed:
        return f"ended as {end['result']}"
    if end["diff"] and [row["after"]["text"] + "\n" for row in end["diff"]["added"]] != counted:
        return f"has the diff {end['diff']}"
    return None


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--episodes", type=int, default=2000)
    parser.add_argument("--alive", type=int, default=128)
    options = parser.parse_args()
    began, memory = time.monotonic(), []
    with (
        tempfile.TemporaryDirectory() as home,
        closing(Controller(Settings.load(home=home))) as local,
    ):
        engine, server = local.engines.default, Server(home)
        try:
            with (
                Orchestrator(server.url, home=home) as orch,
                ThreadPoolExecutor(CLIENTS) as threads,
            ):
                soak = Soak(orch, engine.kind, options.episodes, options.alive)
                soak.fill()
                clients = [threads.submit(soak.work, seed) for seed in range(CLIENTS)]
                # The server dies early on, so that its last life is long enough to show a leak.
                kills = sorted(random.Random(0).sample(range(options.episodes // 4), SERVER_KILLS))
                while not all(client.done() for client in clients):
                    time.sleep(0.5)
                    if kills and len(soak.finished) >= kills[0]:
                        del kills[0]
                        soak.kills["servers"] += 1
                        server.kill_and_restart()
                    elif not kills:
                        memory.append(server.megabytes())
                for client in clients:
                    client.result()
                findings = [
                    f"{play.episode.id} {wrong}" for play in soak.finished if (wrong := audit(play))
                ]
                stored = sum(1 for _ in every_episode(orch))
        finally:
            server.stop(signal.SIGINT)
            leftovers = engine.containers(local.home.id)
            for container in leftovers.values():
                engine.remove(container)

    seconds = time.monotonic() - began
    quarter = max(1, len(memory) // 4)
    early, late = median(memory[quarter : 2 * quarter]), median(memory[-quarter:])
    steps = sum(len(play.acknowledged) for play in soak.finished)
    print(f"{len(soak.finished)} episodes, {options.alive} alive at once, in {seconds:.0f} s")
    print(f"killed: {', '.join(f'{count} {what}' for what, count in soak.kills.items())}")
    print(f"{steps} acknowledged steps; episodes with a lost or doubled step: {len(findings)}")
    print(f"episodes in the store: {stored}; leftover containers: {len(leftovers)}")
    print(f"controller memory: {early:.1f} MB, then {late:.1f} MB", *findings[:20], sep="\n")
    counts_agree = stored == len(soak.finished) == options.episodes
    return (
        0
        if counts_agree and not findings and not leftovers and late < early * MAX_MEMORY_GROWTH
        else 1
    )


def every_episode(orch: Orchestrator) -> Iterator[str]:
    before = None
    while page := orch.episodes(limit=1000, before=before):
        yield from (info.id for info in page)
        before = page[-1].id


sys.exit(main())
