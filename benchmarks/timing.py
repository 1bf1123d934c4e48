"""Samples and how they are taken. The peers' drivers use this too, so it needs no packages."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

STEPS_PER_EPISODE = 15
EPISODES_AT_ONCE = 4


def now() -> float:
    # AppWorld freezes `perf_counter` and `monotonic`.
    return time.clock_gettime(time.CLOCK_MONOTONIC)


def percentile(values: list[float], share: float) -> float:
    return sorted(values)[max(0, math.ceil(share * len(values)) - 1)]


class Samples(defaultdict[str, list[float]]):
    """Times are in milliseconds, unless the name ends in another unit."""

    def __init__(self) -> None:
        super().__init__(list)

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        started = now()
        yield
        self[name].append((now() - started) * 1000)

    def throughput(
        self,
        name: str,
        play: Callable[[int], object],
        episodes: int,
        then: Callable[[], None] = lambda: None,
    ) -> None:
        with ThreadPoolExecutor(EPISODES_AT_ONCE) as threads:
            started = now()
            list(threads.map(play, range(episodes)))
            then()
            self[name].append(episodes / (now() - started))


def container_megabytes(docker_api: Any, container: str) -> float:
    """What `docker stats` shows: the cgroup's use, less the file cache that it can drop."""
    memory = docker_api.stats(container, stream=False, one_shot=True)["memory_stats"]
    counters = memory["stats"]
    droppable = counters.get("total_inactive_file", counters.get("inactive_file", 0))
    return float(memory["usage"] - droppable) / (1 << 20)
