"""Podman's API service on a private socket, for machines where none is running."""

import fcntl
import os
import socket
import stat
import subprocess
import tempfile
from pathlib import Path

import tenacity

from orchestrator.errors import EngineUnavailable

IDLE_SECONDS = 60
START_SECONDS = 20


class PodmanService:
    """One for each user and runtime. It outlives its starter, and stops when nobody uses it."""

    def __init__(self, runtime: str | None) -> None:
        self._runtime = runtime
        base = os.environ.get("XDG_RUNTIME_DIR") or tempfile.gettempdir()
        self._folder = Path(base, f"sandbox-orchestrator-{os.getuid()}")
        self._socket = self._folder / f"podman-{Path(runtime or 'default').name}.sock"
        self.url = f"unix://{self._socket}"

    def ensure(self) -> bool:
        """Returns whether the service was down."""
        self._folder.mkdir(mode=0o700, exist_ok=True)
        folder = self._folder.lstat()
        if folder.st_uid != os.getuid() or folder.st_mode != stat.S_IFDIR | 0o700:
            raise EngineUnavailable(f"{self._folder} is not your own private folder. Remove it.")
        if self._answers():
            return False
        log = self._socket.with_suffix(".log")
        with self._socket.with_suffix(".lock").open("wb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not self._answers() and not self._start(log):
                raise EngineUnavailable(f"Podman's service did not start: {log.read_text()[-500:]}")
        return True

    def _start(self, log: Path) -> bool:
        command = ["podman"]
        if self._runtime:
            command += ["--runtime", self._runtime]
        if self._runtime and "runsc" in self._runtime:
            command += ["--runtime-flag", "network=none"]  # it does not start otherwise
        command += ["system", "service", f"--time={IDLE_SECONDS}", self.url]
        self._socket.unlink(missing_ok=True)
        with log.open("wb") as output:
            # The shell exits at once, which leaves no child for this process to reap.
            subprocess.run(
                ["/bin/sh", "-c", '"$@" &', "sh", *command],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=self._folder,  # conmon leaves files in it
                start_new_session=True,
                check=True,
            )
        wait = tenacity.Retrying(
            retry=tenacity.retry_if_result(lambda answers: not answers),
            wait=tenacity.wait_fixed(0.02),
            stop=tenacity.stop_after_delay(START_SECONDS),
            retry_error_callback=lambda _: False,
        )
        return wait(self._answers)

    def _answers(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self._socket)) == 0
