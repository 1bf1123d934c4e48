"""One episode's app server: does what the supervisor asks, one order at a time."""

from typing import Any

from sandbox_runtime import messages
from sandbox_runtime.app_server.calls import Calls
from sandbox_runtime.app_server.router import Router
from sandbox_runtime.app_server.world import World
from sandbox_runtime.protocol import frames
from sandbox_runtime.protocol.records import MEGABYTE

MAX_SNAPSHOTS = 256
MAX_SNAPSHOT_BYTES = 32 * MEGABYTE


class AppServer:
    def __init__(self, router: Router, world: World) -> None:
        self._world = world
        self._calls = Calls(router, world)
        self._origin = world.snapshot()[0]
        self._snapshots: dict[int, tuple[Any, list[str], int]] = {}

    def obey(self, order: messages.ToApp, fds: list[int]) -> messages.FromApp:
        match order:
            case messages.Serve():
                return self._calls.serve(fds[0], order)
            case frames.Act(action, parameters):
                return messages.Served([self._calls.act(action, parameters)])
            case messages.Repeat(calls, reads):
                return messages.Served([], difference=self._calls.repeat(calls, reads=reads))
            case messages.Save(step):
                return self._save(step)
            case messages.Rewind(step):
                state, succeeded, _ = self._snapshots[step] if step else (self._origin, [], 0)
                self._world.restore(state)
                self._calls.succeeded = list(succeeded)
                return frames.Done()
            case frames.Evaluate():
                return messages.Graded(self._world.grade(list(self._calls.succeeded)))
            case frames.GetDiff():
                return frames.Diffed(self._world.diff())
            case frames.GetSolution():
                return frames.Solution(self._world.solution)
        raise TypeError(f"{order} has no meaning in a running episode.")

    def _save(self, step: int) -> messages.Saved:
        """Snapshots are a cache: a state that was dropped is rebuilt from the call log."""
        snapshots = self._snapshots
        if step and step not in snapshots:
            state, size = self._world.snapshot()
            succeeded = list(self._calls.succeeded)
            snapshots[step] = (state, succeeded, size + 8 * len(succeeded))
        while len(snapshots) > 1 and (
            len(snapshots) > MAX_SNAPSHOTS
            or sum(size for *_, size in snapshots.values()) > MAX_SNAPSHOT_BYTES
        ):
            del snapshots[next(iter(snapshots))]
        return messages.Saved(list(snapshots))
