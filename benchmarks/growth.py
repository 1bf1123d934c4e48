"""What happens to costs when there is more data, more history or more neighbours."""

import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

from benchmarks import product
from benchmarks.product import TASK, run
from benchmarks.timing import Samples
from orchestrator import Orchestrator
from orchestrator.home import shipped

CROWD = 500


def more_data(samples: Samples, home: Path) -> None:
    large = shutil.copytree(shipped("environments") / TASK[0], home / "large")
    source = (large / "data.py").read_text()
    source, edits = re.subn(
        r"^(CUSTOMERS|TICKETS) = \d+", r"\g<0> * 100", source, flags=re.MULTILINE
    )
    assert edits == 2
    (large / "data.py").write_text(source)

    with Orchestrator(home=home) as orch:
        product.cold_start(samples, orch, "cold start, 100x data", large)
        product.memory(samples, orch, "memory, 100x data", large)
        time.sleep(2)
        for seed in range(10):
            for size, environment in (("1x", TASK[0]), ("100x", large)):
                with orch.start(environment, TASK[1], seed) as episode:
                    run(episode, episode.solution())
                    for number in range(10):
                        run(episode, f"apis.desk.add_note('TCK-{1000 + 37 * number}', 'Seen.')")
                        with samples.timing(f"diff, {size} data"):
                            episode.diff()
                        with samples.timing(f"checkpoint, {size} data"):
                            episode.checkpoint()
                time.sleep(product.SETTLE_SECONDS)
    with Orchestrator(home=home, warm=1) as orch:
        product.warm_start(samples, orch, "warm start, 100x data", large)


def more_steps(samples: Samples, home: Path) -> None:
    """Each step writes a row and keeps a variable, so the state really grows."""
    with Orchestrator(home=home) as orch:
        for seed in range(10):
            with orch.start(*TASK, seed) as episode:
                for number in range(1, 1006):
                    near = next((mark for mark in (10, 1000) if abs(number - mark) <= 5), None)
                    with samples.timing(f"step {near}") if near else nullcontext():
                        run(episode, f"n{number} = apis.desk.add_note('TCK-100', 'Seen.')")
            time.sleep(product.SETTLE_SECONDS)


def more_episodes(samples: Samples, home: Path) -> None:
    with Orchestrator(home=home, max_episodes=CROWD) as orch, ThreadPoolExecutor(4) as threads:
        episodes = [orch.start(*TASK, limits={"steps": 10_000})]
        for name in ("alone", f"among {CROWD}"):
            for _ in range(2000):
                with samples.timing(f"x=1 {name}"):
                    run(episodes[0], "x=1")
            episodes += threads.map(
                lambda seed: orch.start(*TASK, seed), range(len(episodes), CROWD)
            )
            list(threads.map(lambda episode: run(episode, "x=0"), episodes))
            time.sleep(1)
        for episode in episodes:
            with samples.timing(f"x=1 in each of {CROWD} in turn"):
                run(episode, "x=1")
