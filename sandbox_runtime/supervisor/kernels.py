"""The live kernel, and the paused copies that bring back an earlier one.

Copies belong to the agent, who can kill them. They are only a cache: behind them stands a
replay of the recorded steps, with the recorded API replies.
"""

import itertools
import re
from time import monotonic

from msgspec import Struct

from sandbox_runtime.messages import Confine, Holdings, Run, Serve, Survey
from sandbox_runtime.protocol import layout
from sandbox_runtime.protocol.frames import Difference, Step, replay_allowance
from sandbox_runtime.protocol.records import MEGABYTE, StepError
from sandbox_runtime.supervisor import memory, scratch
from sandbox_runtime.supervisor.apps import Apps
from sandbox_runtime.supervisor.attempt import CRASHED, Attempt, explain_death
from sandbox_runtime.supervisor.fatal import Fatal
from sandbox_runtime.supervisor.history import History
from sandbox_runtime.supervisor.link import Link
from sandbox_runtime.supervisor.processes import Child, Processes

START_SECONDS = 60
COPY_SECONDS = 1.5
_THREADS_STUCK = StepError("limit", "The step left threads that could not be ended.")


class _Copy(Struct):
    process: Child
    files: scratch.Files
    held: frozenset[int]
    resident_bytes: int
    difference: Difference | None
    pinned: bool = False

    @property
    def holds_files(self) -> bool:
        return any(entry.inode in self.held for entry in self.files.values())


class Kernels:
    def __init__(
        self, processes: Processes, template: Child, apps: Apps, uid: int, confine: Confine
    ) -> None:
        self._processes, self._template, self._apps = processes, template, apps
        self._uid, self._confine = uid, confine
        self._tickets = itertools.count()
        self._copies: dict[int, _Copy] = {}  # by the last step that altered them, oldest use first
        self._kills = memory.kills()
        self._live: Child | None = self._fresh()
        self._link: Link | None = None
        self._at = 0
        self.seed = 0
        self.unsaved_seconds = 0.0
        self.difference: Difference | None = None

    def link(self) -> Link:
        assert self._live
        if not self._link or self._link.spent or self._link.kernel is not self._live:
            self.close()
            self._link = Link(self._live)
        return self._link

    def close(self) -> None:
        if self._link:
            self._link.close()
        self._link = None

    def run(self, number: int, code: str, now: float, serve: Serve, timeout: float) -> Attempt:
        """Runs code as step `number`. If it had to be stopped, call `reach` before the next."""
        link, started = self.link(), monotonic()
        kernel = link.kernel
        attempt = Attempt(self._processes, link, self._apps, self._confine.limits)
        attempt.make(Run(next(self._tickets), code, now, self.seed), serve, timeout)
        if attempt.error is CRASHED:
            kills, self._kills = self._kills, memory.kills()
            attempt.error = explain_death(kernel.status, out_of_memory=self._kills > kills)
        has_grown = self._processes.may_have_grown()
        link.spent |= has_grown
        if has_grown or attempt.stopped:
            memory.note_survival()
        if attempt.stopped:
            self._live = None
        elif has_grown and kernel.has_threads():
            # A fork has only the thread that made it.
            self._live = self._processes.fork(kernel, monotonic() + COPY_SECONDS)
            self._processes.release(kernel)
            attempt.error = attempt.error if self._live else _THREADS_STUCK
        self._at = number
        self.unsaved_seconds += monotonic() - started
        return attempt

    def save(self, *, pin: bool = False) -> None:
        """Copies the live kernel and its files. The copy replaces the last one not pinned."""
        self.unsaved_seconds = 0
        if not self._live or not self._at:
            return
        if self._at not in self._copies and (copy := self._copy(self._live)):
            for number in [n for n, older in self._copies.items() if not older.pinned]:
                self._drop(number)
            self._copies[self._at] = copy
            while len(self._copies) > 1 and self._too_many():
                self._drop(next(iter(self._copies)))
        if pin and self._at in self._copies:
            self._copies[self._at].pinned = True

    def reach(self, history: History, head: int) -> None:
        """Makes the live kernel what it was after step `head`."""
        target = history.nodes[head].kernel
        missing = self._resume_nearest(history, target)
        if not missing:
            return
        deadline = monotonic() + replay_allowance(history.nodes[head].usage.seconds)
        for number in missing:
            difference = self._replay(history.step(number), deadline)
            self.difference = self.difference or difference
            if not self._live:
                # Carry on from the last state that is sure, and say that it is not the same.
                self._resume_nearest(history, target)
                lost = Difference(missing[0], "kernel", f"Step {number} did not finish its replay.")
                self.difference = self.difference or lost
                self._at, self.unsaved_seconds = target, float("inf")
                return

    def _resume_nearest(self, history: History, target: int) -> list[int]:
        """Goes to the latest state at hand on the way to `target`; returns the steps after it."""
        missing = []
        while not (self._live and self._at == target) and not self._resume(target):
            missing.append(target)
            target = history.nodes[history.nodes[target].parent].kernel
        return missing[::-1]

    def _resume(self, number: int) -> bool:
        copy = self._copies.get(number)
        if number and not copy:
            return False
        if self._live:
            self._processes.release(self._live)
        self._live = None
        self._processes.sweep()
        self._live = self._from_copy(number, copy) if copy else self._from_nothing()
        if not self._live:
            self._drop(number)
            return False
        self._at, self.unsaved_seconds = number, 0
        self.difference = copy.difference if copy else None
        return True

    def _from_copy(self, number: int, copy: _Copy) -> Child | None:
        self._copies[number] = self._copies.pop(number)
        try:
            scratch.restore(self._uid, copy.files, copy.held)
        except OSError:
            return None
        return self._processes.fork(copy.process, monotonic() + COPY_SECONDS)

    def _from_nothing(self) -> Child:
        try:
            scratch.restore(self._uid, {})
        except OSError as error:
            raise Fatal("overwhelmed", f"The agent's files cannot be wiped: {error}") from None
        # A copy that holds a deleted file open would keep its space from the replay.
        for number in [number for number, copy in self._copies.items() if copy.holds_files]:
            self._drop(number)
        self._processes.sweep()
        return self._fresh()

    def _replay(self, step: Step, deadline: float) -> Difference | None:
        assert step.code is not None
        serve = Serve(len(step.calls) + self._confine.limits.step_calls, step.calls)
        attempt = self.run(step.number, step.code, step.now, serve, deadline - monotonic())
        self._processes.sweep()
        problem = attempt.served.difference
        if len(attempt.served.calls) != len(step.calls):
            problem = problem or "The code made another number of API calls."
        if _comparable(attempt.output.text, attempt.error) != _comparable(step.output, step.error):
            problem = problem or "The code gave another output."
        return Difference(step.number, "kernel", problem) if problem else None

    def _fresh(self) -> Child:
        deadline = monotonic() + START_SECONDS
        kernel = self._processes.fork(self._template, deadline)
        if not kernel and self._copies:  # the agent's copies may hold every pid or byte
            for number in list(self._copies):
                self._drop(number)
            self._processes.sweep()
            return self._fresh()
        try:
            if not kernel:
                raise EOFError
            with open(f"/proc/{kernel.pid}/oom_score_adj", "w") as preference:
                preference.write("1000")
            kernel.send(self._confine, deadline)
            kernel.channel.receive(deadline)
        except (EOFError, OSError) as error:
            starved = self._apps.agent_has_acted and memory.kills()
            message = f"A kernel could not be started and confined: {error!r}"
            raise Fatal("overwhelmed" if starved else "runtime", message) from None
        return kernel

    def _copy(self, kernel: Child) -> _Copy | None:
        previous = next(reversed(self._copies.values())).files if self._copies else {}
        max_bytes = self._confine.limits.scratch_mb * MEGABYTE + layout.SHARED_MEMORY_BYTES
        deadline = monotonic() + COPY_SECONDS
        try:
            kernel.send(Survey(), deadline)
            holdings = kernel.channel.receive(deadline)
        except (EOFError, TimeoutError):
            return None
        if not isinstance(holdings, Holdings) or not holdings.copyable:
            return None
        self._processes.sweep()
        files = scratch.save(self._uid, previous, max_bytes)
        if files is None or not (
            process := self._processes.fork(kernel, monotonic() + COPY_SECONDS)
        ):
            return None
        held = frozenset(holdings.inodes)
        return _Copy(process, files, held, kernel.resident_bytes(), self.difference)

    def _too_many(self) -> bool:
        copies, limits = self._copies.values(), self._confine.limits
        contents = {id(e.content): len(e.content) for copy in copies for e in copy.files.values()}
        size = sum(contents.values()) + sum(copy.resident_bytes for copy in copies)
        return (
            len(copies) > layout.MAX_KERNEL_COPIES
            or size > (limits.memory_mb + limits.scratch_mb) * MEGABYTE
        )

    def _drop(self, number: int) -> None:
        self._processes.release(self._copies.pop(number).process)


def _comparable(output: str, error: StepError | None) -> str:
    """An object's address in a `repr` says nothing about its value."""
    return re.sub(r" at 0x[0-9a-f]+", "", f"{output}{error}")
