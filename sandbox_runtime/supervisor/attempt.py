"""One piece of code in one kernel, watched until it ends or has to be ended."""

import fcntl
import os
import select
import signal
import socket
from time import monotonic

from sandbox_runtime.channel import READ_BYTES
from sandbox_runtime.messages import Ran, Run, Serve, Served
from sandbox_runtime.protocol.records import Limits, StepError
from sandbox_runtime.supervisor import memory, scratch
from sandbox_runtime.supervisor.apps import Apps
from sandbox_runtime.supervisor.capture import Capture
from sandbox_runtime.supervisor.link import Link
from sandbox_runtime.supervisor.processes import Processes

CALL_GRACE_SECONDS = 0.2
CRASHED = StepError("crash", "The kernel died.")
OUT_OF_MEMORY = StepError("memory", "The step was killed for using too much memory.")
CROWDED = StepError("limit", f"The step reached the limit of {scratch.MAX_ENTRIES} scratch files.")


class Attempt:
    def __init__(self, processes: Processes, link: Link, apps: Apps, limits: Limits) -> None:
        self._processes, self._link, self._apps = processes, link, apps
        self._kernel = link.kernel
        self._serving = False
        self.output = Capture(limits.output_bytes)
        self.served = Served([])
        self.error: StepError | None = None

    @property
    def stopped(self) -> bool:
        return self.error is not None and self.error.kind != "exception"

    def make(self, run: Run, serve: Serve, timeout: float) -> None:
        deadline = monotonic() + timeout
        try:
            self._kernel.send(run, deadline)
            self.error = self._watch(run.ticket, serve, deadline)
        except TimeoutError:
            self.error = StepError("timeout", f"The step did not end within {timeout:g} s.")
        except EOFError:
            self.error = CRASHED
        if self.stopped:
            self._processes.release(self._kernel)
            self._processes.sweep()
        self._finish()

    def _watch(self, ticket: int, serve: Serve, deadline: float) -> StepError | None:
        channel, door, poller = self._kernel.channel, self._link.door.fileno(), self._link.poller
        next_check = monotonic() + memory.CHECK_SECONDS
        while (now := monotonic()) < deadline:
            if now >= next_check:
                next_check = now + memory.CHECK_SECONDS
                # A child that outlives the kernel keeps its channel open.
                self._processes.reap()
                if self._kernel.status is not None:
                    return CRASHED
                if scratch.is_crowded():
                    return CROWDED
                if self._apps.gauge.is_low():
                    return OUT_OF_MEMORY
            for source, _ in poller.poll((min(next_check, deadline) - now) * 1000):
                if source == self._link.output:
                    self.output.add(os.read(source, READ_BYTES))
                elif source == door:  # the app server sleeps through steps that make no call
                    poller.unregister(door)
                    poller.register(self._apps.fd, select.POLLIN)
                    self._apps.tell(serve, [door])
                    self._serving = self._link.spent = True
                elif source == self._apps.fd:
                    poller.unregister(source)
                    self._collect_calls()
                    if self.served.exhausted:
                        message = f"The step reached its limit of {self.served.exhausted}."
                        return StepError("limit", message)
                else:
                    channel.read()
            while channel.inbox:
                if isinstance(ran := channel.inbox.popleft(), Ran) and ran.ticket == ticket:
                    self._link.spent |= not ran.connected
                    return CROWDED if scratch.is_crowded() else ran.error
        raise TimeoutError

    def _finish(self) -> None:
        if self._serving:
            self._link.door.shutdown(socket.SHUT_RDWR)
            self._collect_calls()
        # One read empties a pipe, whoever still writes to it.
        for source, _ in self._link.poller.poll(0):
            if source == self._link.output:
                self.output.add(os.read(source, fcntl.fcntl(source, fcntl.F_GETPIPE_SZ)))
            else:
                self._link.spent = True

    def _collect_calls(self) -> None:
        self._serving = False
        self.served = self._apps.answer(Served, blame="overwhelmed", patience=CALL_GRACE_SECONDS)


def explain_death(status: int | None, *, out_of_memory: bool) -> StepError:
    if status == -signal.SIGKILL and out_of_memory:
        return OUT_OF_MEMORY
    if status == -signal.SIGXFSZ:
        return StepError("limit", "The step reached the limit on scratch space.")
    if status is not None and status >= 0:
        return StepError("crash", f"The kernel exited with status {status}.")
    if status is not None and status != -signal.SIGKILL:
        return StepError("crash", f"The kernel died: {signal.strsignal(-status)}.")
    return CRASHED
