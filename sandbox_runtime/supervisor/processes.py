"""Every process in the container: forking children, and stopping or ending all the rest."""

import os
import signal
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from sandbox_runtime import messages
from sandbox_runtime.channel import Channel
from sandbox_runtime.protocol.frames import MAX_FRAME_BYTES
from sandbox_runtime.supervisor.fatal import Fatal

SWEEP_SECONDS = 30
_DECODERS: dict[str, tuple[msgspec.json.Decoder[Any], int]] = {
    "kernel": (msgspec.json.Decoder(messages.FromKernel), 1 << 17),
    "app": (msgspec.json.Decoder(messages.FromApp), MAX_FRAME_BYTES),
}


class Child:
    """A copy of a kernel names its own pid, and may lie. So a pid is only ever woken or spared."""

    def __init__(self, kind: str, end: socket.socket, pid: int = 0) -> None:
        self.kind = kind
        self.channel: Channel[Any] = Channel(end, *_DECODERS[kind])
        self.pid = pid
        self.status: int | None = None
        self.is_stopped = False

    def wake(self) -> None:
        if self.is_stopped:
            self.is_stopped = False
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGCONT)

    def send(self, message: object, deadline: float, fds: Sequence[int] = ()) -> None:
        self.wake()
        self.channel.send(message, fds, deadline)

    def has_threads(self) -> bool:
        with suppress(OSError):
            return os.stat(f"/proc/{self.pid}/task").st_nlink > 3
        return False

    def resident_bytes(self) -> int:
        with suppress(OSError), open(f"/proc/{self.pid}/statm", "rb") as statm:
            return int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        return 0


class Processes:
    def __init__(self, *templates: Child) -> None:
        self._templates = templates
        self._spared: set[Child] = set(templates)
        self._released: list[Child] = []
        self._load = os.open("/proc/loadavg", os.O_RDONLY)
        self._last_pid, self._grown = b"", False

    def may_have_grown(self) -> bool:
        """Whether any process or thread may have been made since the last sweep."""
        # gVisor always says 0.
        self._grown = self._read_last_pid() != self._last_pid or self._last_pid == b"0"
        return self._grown

    def needs_sweep(self) -> bool:
        return bool(self._released) or self._grown

    def fork(self, parent: Child, deadline: float) -> Child | None:
        ours, theirs = socket.socketpair()
        child = Child(parent.kind, ours)
        with suppress(EOFError, TimeoutError):
            with theirs:
                parent.send(messages.Fork(), deadline, [theirs.fileno()])
            if isinstance(born := child.channel.receive(deadline), messages.Born):
                child.pid = born.pid
                self._spared.add(child)
                return child
        ours.close()
        return None

    def release(self, child: Child) -> None:
        """Leaves a child to the next sweep."""
        self._spared.discard(child)
        self._released.append(child)

    def release_all(self, *kinds: str) -> None:
        for child in self._spared.difference(self._templates):
            if child.kind in kinds:
                self.release(child)

    def sweep(self) -> None:
        """Ends every process that is not spared, and stops those that are until they are woken.

        Signalling pid -1 is atomic against `fork`, so not even a fork bomb can outrun it.
        """
        with suppress(ProcessLookupError):
            os.kill(-1, signal.SIGSTOP)
        self._last_pid, self._grown = self._read_last_pid(), False
        for child in self._spared:
            child.is_stopped = True
        spared = {"1", *(str(child.pid) for child in self._spared)}
        strays = [pid for pid in os.listdir("/proc") if pid.isdigit() and pid not in spared]
        deadline = time.monotonic() + SWEEP_SECONDS
        for pid in strays:
            with suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)
        while strays:
            time.sleep(0.0001)
            strays = [pid for pid in strays if not _has_ended(pid)]
            if time.monotonic() > deadline:
                raise Fatal("overwhelmed", "The agent's processes could not be ended.")
        self.reap()
        while self._released:
            self._released.pop().channel.socket.close()

    def _read_last_pid(self) -> bytes:
        return os.pread(self._load, 128, 0).split()[-1]

    def reap(self) -> None:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                for child in (*self._spared, *self._released):
                    if child.pid == ended[0]:
                        child.status = os.waitstatus_to_exitcode(ended[1])


def _has_ended(pid: str) -> bool:
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:
            state = stat.read().rpartition(b")")[2].split()[:1]
        return state in ([b"Z"], [b"X"], []) and os.stat(f"/proc/{pid}/task").st_nlink <= 3
    except OSError:
        return True
