"""The supervisor's ends of a kernel's output pipe and API socket."""

import os
import select
import socket
from contextlib import suppress
from time import monotonic

from sandbox_runtime.messages import Connect
from sandbox_runtime.supervisor.processes import Child

CONNECT_SECONDS = 0.2


class Link:
    """It serves until a step uses the socket or starts a process, so nothing stale survives."""

    def __init__(self, kernel: Child) -> None:
        self.kernel = kernel
        self.spent = False
        # The far ends stay open here too, so that nothing the agent closes wakes the poller.
        self.output, self._output_end = os.pipe()
        self.door, self._door_end = socket.socketpair()
        self.poller = select.poll()
        for source in (kernel.channel.socket, self.output, self.door):
            self.poller.register(source, select.POLLIN)
        with suppress(EOFError, TimeoutError):  # the step finds out
            ends = self._output_end, self._door_end.fileno()
            kernel.send(Connect(), monotonic() + CONNECT_SECONDS, ends)

    def close(self) -> None:
        os.close(self.output)
        os.close(self._output_end)
        self.door.close()
        self._door_end.close()
