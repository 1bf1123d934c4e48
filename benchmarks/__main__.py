"""Prints every figure and every target as Markdown. Exits with 1 if a target is missed."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from benchmarks import growth, product, targets
from benchmarks.peers import harness
from benchmarks.product import TASK
from benchmarks.timing import Samples, percentile
from orchestrator import Orchestrator


def starts(samples: Samples, home: Path) -> None:
    product.floor(samples, home)
    with Orchestrator(home=home) as orch:
        product.cold_start(samples, orch, "cold start", TASK[0])
        product.memory(samples, orch, "memory", TASK[0])
    with Orchestrator(home=home, warm=1) as orch:
        product.warm_start(samples, orch, "warm start", TASK[0])


def steps(samples: Samples, home: Path) -> None:
    with Orchestrator(home=home) as orch:
        product.operations(samples, orch)
    with product.server(home) as url, Orchestrator(url, home=home) as orch:
        product.warm_start(samples, orch, "warm start, REST", TASK[0])
        product.operations(samples, orch, ", REST")
        product.command_line(samples, home, url)


def rates(samples: Samples, home: Path) -> None:
    product.throughput(samples, home, f"new container each, {targets.RATE}", 48, reuse=False)
    product.throughput(samples, home, f"with reuse, {targets.RATE}", 500, reuse=True)


def main() -> int:
    parts = {
        part.__name__: part
        for part in (
            starts,
            steps,
            rates,
            growth.more_data,
            growth.more_steps,
            growth.more_episodes,
        )
    }
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--peers", action="store_true", help="time the peers too")
    parser.add_argument("--only", nargs="*", choices=parts, help="time just these of our paths")
    options = parser.parse_args()
    os.environ["ORCHESTRATOR_ENGINE"] = "docker"  # which the peers need
    samples = Samples()
    with tempfile.TemporaryDirectory() as home:
        with Orchestrator(home=home) as orch:
            orch.environment(TASK[0])
        if options.peers:
            harness.measure(samples)
        for name in parts if options.only is None else options.only:
            print(f"Timing {name}", file=sys.stderr)
            parts[name](samples, Path(home))

    print("| path (ms unless said) | p50 | p99 | samples |\n|---|--:|--:|--:|")
    for name, values in samples.items():
        p50, p99 = (f"{float(f'{percentile(values, share):.3g}'):g}" for share in (0.5, 0.99))
        print(f"| {name} | {p50} | {p99} | {len(values)} |")
    outcomes = list(targets.judge(samples))
    print("\n| target | measured | goal | |\n|---|--:|--:|---|")
    for name, value, goal, met in outcomes:
        print(f"| {name} | {value:.3g} | {goal} | {'met' if met else 'MISSED'} |")
    return 0 if all(outcome.met for outcome in outcomes) else 1


sys.exit(main())
