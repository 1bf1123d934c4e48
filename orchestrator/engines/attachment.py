"""A container's standard input and output, over the socket that an engine hands over."""

import os
import select
import socket
import struct
from contextlib import suppress
from time import monotonic

READ_BYTES = 1 << 17
_HEADER = struct.Struct(">4xI")


class Attachment:
    """Raises `EOFError` when the stream has ended, and `TimeoutError` past a deadline."""

    def __init__(self, fd: int, *, multiplexed: bool) -> None:
        """Takes a copy of `fd`. A multiplexed stream puts a header before each piece of output."""
        self._socket = socket.socket(fileno=os.dup(fd))
        self._socket.setblocking(False)
        self._multiplexed = multiplexed
        self._pollers = {event: select.poll() for event in (select.POLLIN, select.POLLOUT)}
        for event, poller in self._pollers.items():
            poller.register(self._socket, event)
        self._header = b""
        self._left_in_piece = 0

    def send(self, data: bytes, deadline: float) -> None:
        view = memoryview(data)
        while view:
            try:
                view = view[self._socket.send(view) :]
            except BlockingIOError:
                self._wait(select.POLLOUT, deadline)
            except OSError:
                raise EOFError from None

    def receive(self, deadline: float) -> bytes:
        try:
            self._wait(select.POLLIN, deadline)
            data = self._socket.recv(READ_BYTES)
        except ConnectionError:
            data = b""
        if not data:
            raise EOFError
        return self._unwrap(data) if self._multiplexed else data

    def has_ended(self) -> bool:
        try:
            return not self._socket.recv(1, socket.MSG_PEEK)
        except BlockingIOError:
            return False
        except OSError:
            return True

    def hang_up(self) -> None:
        """Wakes a thread that waits on this stream."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.hang_up()  # a forked process may hold the socket too
        self._socket.close()

    def _wait(self, event: int, deadline: float) -> None:
        left = deadline - monotonic()
        if left <= 0 or not self._pollers[event].poll(left * 1000):
            raise TimeoutError

    def _unwrap(self, data: bytes) -> bytes:
        pieces, at = [], 0
        while at < len(data):
            if self._left_in_piece:
                pieces.append(taken := data[at : at + self._left_in_piece])
                self._left_in_piece -= len(taken)
            else:
                self._header += (taken := data[at : at + _HEADER.size - len(self._header)])
                if len(self._header) == _HEADER.size:
                    (self._left_in_piece,), self._header = _HEADER.unpack(self._header), b""
            at += len(taken)
        return b"".join(pieces)
