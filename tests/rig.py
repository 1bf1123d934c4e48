"""What the tests share: engines, homes, servers and the command line."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from orchestrator import Orchestrator
from orchestrator.engines.discovery import Engines
from orchestrator.home import Home
from orchestrator.settings import Settings

ROOT = Path(__file__).parents[1]
LAB = Path(__file__).parent / "environments" / "lab"
API_KEY = "key-for-tests"
BACK_ENDS = {
    "docker": {"engine": "docker"},
    "podman": {"engine": "podman", "runtime": "runc"},
    "gvisor": {"engine": "podman", "runtime": "runsc"},
}


def require(*programs, root=False):
    """Skips a test on a developer's machine that lacks something. In CI it fails instead."""
    missing = [program for program in programs if not shutil.which(program)]
    if root and os.geteuid():
        missing.append("root")
    if missing:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {', '.join(missing)}")


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.05)
    return value


def value_of(episode, code):
    """Runs code that ends in an expression, and returns that as plain data."""
    step = episode.execute(code)
    assert step.error is None, step.error.message
    return eval(step.output or "None", {})


class Site:
    """A home on one back end, and the ways to use it."""

    def __init__(self, back_end, home, **settings):
        self.back_end = back_end
        self.settings = {**BACK_ENDS[back_end], "home": home, **settings}
        self.home = home
        require(self.settings["engine"], *filter(None, [self.settings.get("runtime")]))
        self._engines = Engines(Settings.load(**self.settings))

    @property
    def engine(self):
        return self._engines.default

    def open(self, **settings):
        return Orchestrator(**{**self.settings, **settings})

    def containers(self):
        return set(self.engine.containers(Home(self.home).id).values())

    def is_running(self, container):
        state = self.engine.state(container)
        return bool(state and state.running)

    def kill(self, container):
        subprocess.run([self.engine.kind, "kill", container], check=True, capture_output=True)

    def variables(self, **settings):
        given = {**self.settings, **settings}
        return os.environ | {f"ORCHESTRATOR_{name.upper()}": str(given[name]) for name in given}

    def cli(self, *words, stdin=None, **settings):
        command = [sys.executable, "-m", "orchestrator", *map(str, words)]
        variables = self.variables(**settings)
        return subprocess.run(command, env=variables, input=stdin, capture_output=True, text=True)

    def cli_json(self, *words, **settings):
        done = self.cli(*words, "--json", **settings)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    @contextmanager
    def process(self, *arguments, **settings):
        """A Python process of our own, killed at the end if it still runs."""
        command, variables = [sys.executable, "-u", *arguments], self.variables(**settings)
        with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as process:
            try:
                yield process
            finally:
                process.kill()

    @contextmanager
    def server(self, port=0, **settings):
        arguments = ("-m", "orchestrator", "serve", "--port", str(port))
        with self.process(*arguments, **{"api_key": API_KEY, **settings}) as process:
            process.url = process.stdout.readline().split()[-1]
            try:
                yield process
            finally:
                process.send_signal(signal.SIGINT)
                process.wait(60)

    def close(self):
        with closing(self._engines):
            for container in self.containers():
                self.engine.remove(container)
