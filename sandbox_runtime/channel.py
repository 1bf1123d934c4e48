"""A socket between the supervisor and one child: typed messages, descriptors and deadlines."""

import os
import select
import socket
from array import array
from collections import deque
from collections.abc import Sequence
from time import monotonic
from typing import Generic, TypeVar

import msgspec

from sandbox_runtime.messages import Born
from sandbox_runtime.protocol.frames import MAX_FRAME_BYTES
from sandbox_runtime.protocol.lines import LineBuffer, frame

T = TypeVar("T")
READ_BYTES = 65_536


class Channel(Generic[T]):
    """Lines that are not a `T` are skipped, because agent code can write to its kernel's end.

    Raises `EOFError` once the other end is gone, and `TimeoutError` past a deadline.
    """

    def __init__(
        self, end: socket.socket, decoder: msgspec.json.Decoder[T], limit: int = MAX_FRAME_BYTES
    ) -> None:
        self.socket = end
        self.decoder = decoder
        self.inbox: deque[T] = deque()
        self._lines = LineBuffer(limit)

    def send(self, message: object, fds: Sequence[int] = (), deadline: float | None = None) -> None:
        data = memoryview(frame(message))
        rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array("i", fds))] if fds else []
        flags = 0 if deadline is None else socket.MSG_DONTWAIT
        while data:
            try:
                data = data[self.socket.sendmsg([data], rights, flags) :]
                rights = []
            except BlockingIOError:
                self._wait(select.POLLOUT, deadline)
            except OSError as error:
                raise EOFError from error

    def receive(self, deadline: float) -> T:
        while not self.inbox:
            self._wait(select.POLLIN, deadline)
            self.read()
        return self.inbox.popleft()

    def read(self) -> None:
        """Reads once into the inbox. Descriptors that came along are dropped unopened."""
        try:
            self._accept(self.socket.recv(READ_BYTES))
        except OSError as error:
            raise EOFError from error

    def receive_order(self) -> tuple[T, list[int]]:
        """A child's wait for the supervisor's next message and its descriptors."""
        enclosed: list[int] = []
        while not self.inbox:
            data, fds, _, _ = socket.recv_fds(self.socket, READ_BYTES, 2)
            enclosed += fds
            self._accept(data)
        return self.inbox.popleft(), enclosed

    def fork(self, fd: int, *, orphan: bool = True) -> bool:
        """Returns true in a new process, where this channel now runs over `fd`.

        An orphan takes two forks, and has pid 1 as its parent, which learns how it ends.
        """
        caller = os.getpid()
        try:
            child = os.fork()
            if orphan and child:
                os.waitpid(child, 0)
            elif orphan and os.fork():
                os._exit(0)
        except OSError:  # out of processes or memory: the supervisor sees `fd` close
            if os.getpid() != caller:
                os._exit(1)
        if os.getpid() == caller:
            os.close(fd)
            return False
        os.setsid()  # or a signal to the process group would reach the original too
        self.socket.close()
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, fd)
        self.socket.setblocking(True)  # whatever default timeout agent code has set
        self.send(Born(os.getpid()))
        return True

    def _accept(self, data: bytes) -> None:
        if not data:
            raise EOFError
        for line in self._lines.feed(data):
            try:
                self.inbox.append(self.decoder.decode(line))
            except (msgspec.DecodeError, UnicodeError, RecursionError):
                continue

    def _wait(self, event: int, deadline: float | None) -> None:
        poller = select.poll()
        poller.register(self.socket, event)
        left = None if deadline is None else (deadline - monotonic()) * 1000
        if (left is not None and left <= 0) or not poller.poll(left):
            raise TimeoutError
