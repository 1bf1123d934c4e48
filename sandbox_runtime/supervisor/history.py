"""Every step of an episode, as a tree. The steps are on disk; memory holds only their places."""

import os
from contextlib import suppress
from typing import NamedTuple

import msgspec

from sandbox_runtime.protocol import layout
from sandbox_runtime.protocol.frames import Step
from sandbox_runtime.protocol.records import Usage
from sandbox_runtime.supervisor import outputs

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Step).decode


class Node(NamedTuple):
    """The state after a step. `kernel` is the latest step up to here that altered the kernel."""

    parent: int
    kernel: int
    has_calls: bool
    now: float
    usage: Usage
    offset: int
    size: int


class History:
    def __init__(self, now: float) -> None:
        self._file = open(outputs.path(layout.HISTORY_FILE), "w+b")  # noqa: SIM115 - see close
        self.nodes = [Node(0, 0, False, now, Usage(), 0, 0)]
        self.size = 0

    def append(self, step: Step) -> None:
        size = self._file.write(_encode(step) + b"\n")
        parent = self.nodes[step.parent]
        spent = parent.usage
        usage = Usage(
            spent.steps + 1,
            spent.calls + len(step.calls),
            spent.seconds + step.seconds,
            spent.recorded_bytes + size,
        )
        kernel = step.number if step.alters_kernel else parent.kernel
        now = next((call.now for call in reversed(step.calls) if call.now is not None), parent.now)
        self.nodes.append(Node(step.parent, kernel, bool(step.calls), now, usage, self.size, size))
        self.size += size

    def step(self, number: int) -> Step:
        node = self.nodes[number]
        self._file.flush()
        return _decode(os.pread(self._file.fileno(), node.size, node.offset))

    def close(self) -> None:
        with suppress(OSError):  # what is still in the buffer is of no use now
            self._file.close()
