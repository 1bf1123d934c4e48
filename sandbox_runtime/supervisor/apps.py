"""The supervisor's handle on an app server."""

import os
import signal
from collections.abc import Sequence
from contextlib import suppress
from time import monotonic
from typing import NoReturn, TypeVar

from sandbox_runtime.protocol.frames import Fault, FaultCause
from sandbox_runtime.protocol.records import Limits
from sandbox_runtime.supervisor import memory
from sandbox_runtime.supervisor.fatal import Fatal
from sandbox_runtime.supervisor.processes import Child

T = TypeVar("T")
PATIENCE_SECONDS = 30
GRACE_SECONDS = 20


class Apps:
    """`blame` names the cause if the app server is lost over the order in hand."""

    def __init__(self, child: Child, limits: Limits) -> None:
        self.gauge = memory.Gauge(limits)
        self._kills_before = memory.kills()
        self.agent_has_acted = False
        self._child = child
        self._has_answered = False
        self.fd = child.channel.socket.fileno()

    def ask(
        self,
        order: object,
        expected: type[T],
        *,
        blame: FaultCause = "environment",
        patience: float = PATIENCE_SECONDS,
    ) -> T:
        self.tell(order)
        return self.answer(expected, blame=blame, patience=patience)

    def tell(self, order: object, fds: Sequence[int] = ()) -> None:
        try:
            self._child.send(order, monotonic() + GRACE_SECONDS, fds)
        except (EOFError, TimeoutError):
            blame: FaultCause = "runtime" if self._has_answered else "environment"
            self._lost(blame, "The app server was gone before it was asked.")

    def answer(self, expected: type[T], *, blame: FaultCause, patience: float) -> T:
        """After `patience`, or when memory is low, interrupts the environment's code."""
        self._child.wake()
        deadline = monotonic() + patience
        while True:
            try:
                reply = self._child.channel.receive(monotonic() + memory.CHECK_SECONDS)
            except EOFError:
                self._lost(blame, "The app server died.")
            except TimeoutError:
                if monotonic() > deadline + GRACE_SECONDS:
                    self._lost(blame, "The app server stopped answering.")
                if self.gauge.is_low() or monotonic() > deadline:
                    with suppress(ProcessLookupError):
                        os.kill(self._child.pid, signal.SIGINT)
                continue
            if isinstance(reply, expected):
                self._has_answered = True
                return reply
            if isinstance(reply, Fault):
                raise Fatal(reply.cause, reply.message)
            raise Fatal("environment", f"The app server sent {type(reply).__name__} out of turn.")

    def _lost(self, blame: FaultCause, message: str) -> NoReturn:
        if self.agent_has_acted and memory.kills() > self._kills_before:
            raise Fatal("overwhelmed", "The app server was killed for lack of memory.")
        raise Fatal(blame, message)
