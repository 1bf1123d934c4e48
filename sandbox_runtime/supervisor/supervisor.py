"""The container's life: who owns it, which request comes next, and when its lease runs out."""

import errno
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from time import monotonic

from sandbox_runtime import messages
from sandbox_runtime.identity import Uids
from sandbox_runtime.protocol import frames, layout
from sandbox_runtime.protocol.records import MEGABYTE, Limits
from sandbox_runtime.supervisor import confinement, outputs, scratch
from sandbox_runtime.supervisor.apps import Apps
from sandbox_runtime.supervisor.episode import Episode
from sandbox_runtime.supervisor.fatal import Fatal
from sandbox_runtime.supervisor.kernels import Kernels
from sandbox_runtime.supervisor.processes import Child, Processes
from sandbox_runtime.supervisor.stream import Stream

IDLE_SECONDS = 0.1
FIRST_LEASE_SECONDS = 20
LOAD_SECONDS = 60
BUILD_SECONDS = 900


class Supervisor:
    def __init__(self, uids: Uids, kernel_template: Child, app_template: Child) -> None:
        self._uids = uids
        self._kernel_template, self._app_template = kernel_template, app_template
        self._processes = Processes(self._kernel_template, self._app_template)
        self._stream = Stream()
        self._epoch = self._sequence = 0
        self._unacknowledged: frames.Filed | None = None
        self._prepared: tuple[Apps, Kernels, Limits] | None = None
        self._episode: Episode | None = None
        self._finished = False
        self._fault: frames.Fault | None = None

    def serve(self) -> int:
        """Answers frames until the lease runs out, and returns the exit status."""
        lease_end = monotonic() + FIRST_LEASE_SECONDS
        while frame := self._next_frame(lease_end):
            reply: frames.Reply | None = self._refusal(frame)
            if not reply:
                reply = self._answer(frame)
                lease_end = monotonic() + self._lease_seconds
            self._stream.send(frames.ReplyFrame(frame.epoch, frame.sequence, reply), lease_end)
            self._tidy()
        if self._episode and not self._fault:
            outputs.log("The lease ran out.")
            with self._noting_faults():
                self._episode.finish(expired=True, unacknowledged=self._unacknowledged)
        if self._fault:
            return frames.EXIT_OVERWHELMED if self._fault.cause == "overwhelmed" else 1
        return 0

    @property
    def _lease_seconds(self) -> float:
        return (
            self._episode.limits.idle_seconds if self._episode else frames.UNCLAIMED_LEASE_SECONDS
        )

    def _next_frame(self, lease_end: float) -> frames.RequestFrame | None:
        if self._episode and self._episode.has_unsaved_work:
            # While a model thinks, a copy of the kernel costs nobody any time.
            if frame := self._stream.receive(monotonic() + IDLE_SECONDS):
                return frame
            self._tidy(idle=True)
        return self._stream.receive(lease_end)

    def _tidy(self, *, idle: bool = False) -> None:
        if self._episode and not self._fault:
            with self._noting_faults():
                self._episode.tidy(idle=idle)

    def _refusal(self, frame: frames.RequestFrame) -> frames.Refused | None:
        hello = isinstance(frame.request, frames.Hello)
        if frame.epoch < self._epoch or (frame.epoch > self._epoch and not hello):
            return frames.Refused("epoch", f"Epoch {self._epoch} owns this container.")
        if not hello and frame.sequence != self._sequence + 1:
            return frames.Refused("sequence", f"The next frame is {self._sequence + 1}.")
        return None

    def _answer(self, frame: frames.RequestFrame) -> frames.Reply:
        if isinstance(frame.request, frames.Hello):
            self._epoch = frame.epoch
            observed = confinement.observe()
            return frames.Welcome(self._sequence, self._finished, self._unacknowledged, observed)
        # An owner files each event before it asks again, so this frame acknowledges the last.
        self._sequence, self._unacknowledged = frame.sequence, None
        if not self._fault:
            with self._noting_faults():
                reply = self._obey(frame.request)
                if frame.receipt and isinstance(reply, frames.Event):
                    self._unacknowledged = frames.Filed(frame.receipt, reply)
                return reply
        assert self._fault
        return self._fault

    def _obey(self, request: frames.Request) -> frames.Reply:
        match request:
            case frames.Ping():
                return frames.Done()
            case frames.Submit() if self._episode:
                self._episode.finish(expired=False, unacknowledged=None)
                self._episode, self._finished = None, True
                return frames.Done()
            case frames.Prepare():
                return self._prepare(request)
            case _ if self._episode:
                return self._episode.obey(request)
            case frames.Start() if self._prepared:
                (apps, kernels, limits), self._prepared = self._prepared, None
                started = apps.ask(request, frames.Started)
                kernels.seed = request.kernel_seed
                self._episode = Episode(self._processes, apps, kernels, limits, started.now)
                outputs.log("The episode started.")
                return started
            case frames.Build():
                return self._build(request)
        return frames.Refused("state", "No episode is running in this container.")

    def _prepare(self, request: frames.Prepare) -> frames.Done:
        if self._episode:
            self._episode.close()
        if self._episode or self._finished:
            self._episode, self._finished = None, False
            self._processes.release_all("kernel", "app")
            self._processes.sweep()
            scratch.restore(self._uids.kernel, {})
            scratch.restore(self._uids.app, {})
            if not scratch.is_empty():
                raise Fatal("runtime", "The last episode's files could not be wiped.")
            outputs.clear()
        app_server: Child | None = self._app_template
        if request.reusable:
            app_server = self._processes.fork(self._app_template, monotonic() + LOAD_SECONDS)
        if not app_server:
            raise Fatal("environment", "The environment crashed or hung while it was imported.")
        apps = Apps(app_server, request.limits)
        confine = messages.Confine(request.limits, request.imports)
        kernels = Kernels(self._processes, self._kernel_template, apps, self._uids.kernel, confine)
        self._prepared = apps, kernels, request.limits
        return frames.Done()

    def _build(self, request: frames.Build) -> frames.Built:
        apps = Apps(self._app_template, request.limits)
        built = apps.ask(request, frames.Built, patience=BUILD_SECONDS)
        for name in (layout.DATABASE_FILE, layout.BYTECODE_FILE):
            source, sink = os.pipe()
            apps.tell(messages.Export(name), [sink])
            os.close(sink)
            chunks = iter(partial(os.read, source, MEGABYTE), b"")
            outputs.publish(name, chunks, layout.MAX_DATA_BYTES)
            os.close(source)
            apps.answer(frames.Done, blame="environment", patience=BUILD_SECONDS)
        return built

    @contextmanager
    def _noting_faults(self) -> Iterator[None]:
        """A fault ends every child, and is the answer to each request from then on."""
        try:
            yield
        except Exception as error:
            if isinstance(error, Fatal):
                self._fault = frames.Fault(error.cause, str(error))
            elif isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                self._fault = frames.Fault("disk", "The disk that holds the outputs is full.")
            else:
                sys.excepthook(type(error), error, error.__traceback__)
                self._fault = frames.Fault("runtime", f"The supervisor failed: {error!r}")
            outputs.log(self._fault.message)
            with suppress(ProcessLookupError):
                os.kill(-1, signal.SIGKILL)
