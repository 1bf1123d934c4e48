"""The goals, each a ratio of two medians from one run."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from benchmarks.timing import Samples, percentile

CONTAINER_PEERS = ("ipykernel", "OpenEnv", "SWE-ReX", "llm-sandbox")
RATE = "episodes/s"


class Outcome(NamedTuple):
    name: str
    value: float
    goal: str
    met: bool


def judge(samples: Samples) -> Iterator[Outcome]:
    """Leaves out the targets whose samples were not taken."""
    median = {name: percentile(values, 0.5) for name, values in samples.items()}

    def best(choose: Callable[..., str], path: str) -> str:
        names = [name for peer in CONTAINER_PEERS if (name := f"{peer}: {path}") in median]
        return choose(names, key=median.get, default="")

    at_least = [
        (best(min, "cold start"), "cold start", 2),
        ("AppWorld: cold start", "cold start", 20),
        ("AppWorld: next task", "warm start", 10),
        ("AppWorld: x=1", "x=1", 5),
        ("AppWorld HTTP: x=1", "x=1, REST", 3),
        ("AppWorld: 100 API reads", "100 API reads", 25),
        ("AppWorld: restore", "restore", 5),
        ("AppWorld: evaluate", "evaluate", 10),
        ("AppWorld: memory, MB", "memory, MB", 10),
        ("ipykernel: memory, MB", "memory, MB", 2),
        (f"new container each, {RATE}", best(max, RATE), 2.5),
        (f"with reuse, {RATE}", best(max, RATE), 20),
    ]
    at_most = [
        ("cold start", "bare container: create and start", 2.5),
        ("cold start, 100x data", "cold start", 1.5),
        ("warm start, 100x data", "warm start", 1.5),
        ("diff, 100x data", "diff, 1x data", 1.5),
        ("checkpoint, 100x data", "checkpoint, 1x data", 1.5),
        ("memory, 100x data, MB", "memory, MB", 1.5),
        ("step 1000", "step 10", 1.1),
        ("x=1 among 500", "x=1 alone", 2),
    ]
    for sign, rows in ((">=", at_least), ("<=", at_most)):
        for above, below, goal in rows:
            if above in median and below in median:
                ratio = median[above] / median[below]
                met = ratio >= goal if sign == ">=" else ratio <= goal
                yield Outcome(f"{above} / {below}", ratio, f"{sign} {goal:g}", met)
    for name, most in (("x=1", 1), ("memory, MB", 25)):
        if name in median:
            yield Outcome(name, median[name], f"<= {most}", median[name] <= most)
