"""One episode inside its container: steps, budgets, checkpoints and the verdict."""

from time import monotonic

import msgspec

from sandbox_runtime import messages
from sandbox_runtime.protocol import frames, layout
from sandbox_runtime.protocol.frames import Difference, Step
from sandbox_runtime.protocol.records import MEGABYTE, Limits, StepError
from sandbox_runtime.supervisor import outputs
from sandbox_runtime.supervisor.apps import Apps
from sandbox_runtime.supervisor.fatal import Fatal
from sandbox_runtime.supervisor.history import History, Node
from sandbox_runtime.supervisor.kernels import Kernels
from sandbox_runtime.supervisor.processes import Processes

SAVE_AFTER_SECONDS = 0.05
MAX_BRANCH_BYTES = 256 * MEGABYTE
MAX_HISTORY_BYTES = 1024 * MEGABYTE
ROLLED_BACK = "Its variables and files are undone. Earlier ones, and its API calls, stand."


class Episode:
    def __init__(
        self, processes: Processes, apps: Apps, kernels: Kernels, limits: Limits, now: float
    ) -> None:
        self._processes, self._apps, self._kernels = processes, apps, kernels
        self.limits = limits
        self._history = History(now)
        self._head = 0
        self._checkpoints: dict[str, int] = {}
        self._saved_app_states: list[int] = []
        self._has_kernel = True

    @property
    def has_unsaved_work(self) -> bool:
        return self._has_kernel and self._kernels.unsaved_seconds > 0

    def obey(self, request: frames.Request) -> frames.Reply:
        match request:
            case frames.Execute() | frames.Act():
                return self._step(request)
            case frames.Checkpoint(name):
                return self._checkpoint(name)
            case frames.Restore(name):
                return self._restore(name)
            case frames.Adopt():
                return self._adopt(request)
            case frames.Evaluate():
                graded = self._apps.ask(request, messages.Graded, blame="grader")
                return frames.Evaluated(self._head, graded.evaluation)
            case frames.GetDiff():
                return self._apps.ask(request, frames.Diffed, blame="grader")
            case frames.GetSolution():
                return self._apps.ask(request, frames.Solution)
        return frames.Refused("state", "An episode is running in this container.")

    def tidy(self, *, idle: bool = False) -> None:
        """Work that waits until the reply is on its way.

        Between quick steps that start no process, the kernel is not stopped and woken again.
        """
        if self._processes.needs_sweep():
            self._processes.sweep()
        if self._has_kernel:
            self._kernels.reach(self._history, self._head)
            self._kernels.link()
            if idle or self._kernels.unsaved_seconds >= SAVE_AFTER_SECONDS:
                self._kernels.save()
                self._processes.sweep()
        if self._apps.gauge.was_low:
            self._apps.gauge.is_low()

    def finish(self, *, expired: bool, unacknowledged: frames.Filed | None) -> None:
        self._processes.release_all("kernel")
        self._processes.sweep()
        evaluation = self._apps.ask(frames.Evaluate(), messages.Graded, blame="grader").evaluation
        diff = self._apps.ask(frames.GetDiff(), frames.Diffed, blame="grader").diff
        verdict = frames.Verdict(expired, evaluation, diff, self._node.usage, unacknowledged)
        self.close()
        outputs.publish(layout.VERDICT_FILE, [msgspec.json.encode(verdict)], frames.MAX_FRAME_BYTES)

    def close(self) -> None:
        self._history.close()
        self._kernels.close()

    @property
    def _node(self) -> Node:
        return self._history.nodes[self._head]

    def _step(self, request: frames.Execute | frames.Act) -> Step | frames.Refused:
        limits, spent = self.limits, self._node.usage
        if budget := self._spent_budget(needs_call=isinstance(request, frames.Act)):
            return frames.Refused("budget", f"The episode has used its {budget}. Submit it.")
        self._apps.agent_has_acted = True
        timeout = min(limits.step_seconds, limits.seconds - spent.seconds)
        step = Step(len(self._history.nodes), self._head, self._node.now, 0)
        started = monotonic()
        if isinstance(request, frames.Act):
            served = self._apps.ask(request, messages.Served, blame="overwhelmed", patience=timeout)
            step.calls = served.calls
            if error := step.calls[0].error:
                kind = "timeout" if error.code == "interrupted" else "exception"
                step.error = StepError(kind, error.message)  # type: ignore[arg-type]
        else:
            serve = messages.Serve(min(limits.step_calls, limits.calls - spent.calls))
            timeout = min(timeout, request.timeout or timeout)
            attempt = self._kernels.run(step.number, request.code, step.now, serve, timeout)
            step.code, step.calls, step.error = request.code, attempt.served.calls, attempt.error
            step.output, step.truncated = attempt.output.text, attempt.output.truncated
            step.diverged = self._diverged
            if step.error and attempt.stopped:
                step.error = StepError(step.error.kind, f"{step.error.message} {ROLLED_BACK}")
        step.seconds = round(monotonic() - started, 6)
        self._history.append(step)
        self._head = step.number
        return step

    def _spent_budget(self, *, needs_call: bool) -> str | None:
        limits, spent = self.limits, self._node.usage
        if spent.steps >= limits.steps:
            return f"{limits.steps} steps"
        if spent.seconds >= limits.seconds:
            return f"{limits.seconds:g} seconds"
        if needs_call and spent.calls >= limits.calls:
            return f"{limits.calls} API calls"
        if spent.recorded_bytes >= MAX_BRANCH_BYTES or self._history.size >= MAX_HISTORY_BYTES:
            return "room for recorded steps"
        return None

    @property
    def _diverged(self) -> int | None:
        return self._kernels.difference.step if self._kernels.difference else None

    def _checkpoint(self, name: str) -> frames.Checkpointed:
        self._kernels.save(pin=True)
        self._saved_app_states = self._apps.ask(messages.Save(self._head), messages.Saved).steps
        self._checkpoints[name] = self._head
        return frames.Checkpointed(name, self._head)

    def _restore(self, name: str) -> frames.Restored | frames.Refused:
        if name not in self._checkpoints:
            return frames.Refused("checkpoint", f"This episode has no checkpoint {name[:100]!r}.")
        self._move_apps(self._checkpoints[name])
        self._kernels.reach(self._history, self._head)
        return frames.Restored(name, self._head, self._diverged)

    def _move_apps(self, target: int) -> None:
        nodes = self._history.nodes
        missing, base = [], target
        while base not in (0, self._head) and base not in self._saved_app_states:
            missing.append(base)
            base = nodes[base].parent
        if base != self._head:
            self._apps.ask(messages.Rewind(base), frames.Done)
        for number in reversed(missing):
            step = self._history.step(number) if nodes[number].has_calls else None
            if step and (difference := self._repeat(step, reads=False)):
                message = f"The environment is not deterministic. Step {number}: {difference}"
                raise Fatal("environment", message)
        self._head = target

    def _repeat(self, step: Step, *, reads: bool) -> str | None:
        order = messages.Repeat(step.calls, reads)
        patience = frames.replay_allowance(step.seconds)
        return self._apps.ask(order, messages.Served, patience=patience).difference

    def _adopt(self, request: frames.Adopt) -> frames.Adopted:
        auditing = request.purpose == "audit"
        self._has_kernel = request.purpose != "grade"
        for step in request.steps:
            self._move_apps(step.parent)
            problem = self._repeat(step, reads=auditing) if step.calls else None
            if step.now != self._node.now:
                problem = "The step began at another simulated time."
            if problem:
                return frames.Adopted(Difference(step.number, "apps", problem))
            self._history.append(step)
            self._head = step.number
            if auditing:
                self.tidy()
                if self._kernels.difference:
                    return frames.Adopted(self._kernels.difference)
        if request.head is not None:
            self._move_apps(request.head)
        self.tidy()
        return frames.Adopted(self._kernels.difference)
