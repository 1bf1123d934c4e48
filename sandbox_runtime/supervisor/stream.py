"""The container's end of the attach stream: standard input and output."""

import os
import select
from collections import deque
from contextlib import suppress
from time import monotonic, sleep

import msgspec

from sandbox_runtime.channel import READ_BYTES
from sandbox_runtime.protocol.frames import MAX_FRAME_BYTES, ReplyFrame, RequestFrame
from sandbox_runtime.protocol.lines import LineBuffer, frame

_decode = msgspec.json.Decoder(RequestFrame).decode


class Stream:
    def __init__(self) -> None:
        if os.isatty(0):
            import termios
            import tty

            tty.setraw(0, termios.TCSANOW)
        os.set_blocking(1, False)
        self._lines = LineBuffer(MAX_FRAME_BYTES)
        self._inbox: deque[RequestFrame] = deque()
        self._readable, self._writable = select.poll(), select.poll()
        self._readable.register(0, select.POLLIN)
        self._writable.register(1, select.POLLOUT)

    def receive(self, deadline: float) -> RequestFrame | None:
        while not self._inbox:
            if not self._readable.poll(_milliseconds_until(deadline)):
                return None
            data = b""
            with suppress(OSError):
                data = os.read(0, READ_BYTES)
            if not data:  # the engine has gone; only the lease is left
                if monotonic() >= deadline:
                    return None
                sleep(0.05)
            for line in self._lines.feed(data):
                with suppress(msgspec.DecodeError, UnicodeError):  # half of a dead owner's frame
                    self._inbox.append(_decode(line))
        return self._inbox.popleft()

    def send(self, reply: ReplyFrame, deadline: float) -> None:
        """Gives up on a reader that stalls, so that the lease can still end the episode."""
        data = memoryview(frame(reply))
        while data:
            try:
                data = data[os.write(1, data) :]
            except BlockingIOError:
                if not self._writable.poll(_milliseconds_until(deadline)):
                    return
            except OSError:
                return


def _milliseconds_until(deadline: float) -> float:
    return max(0, deadline - monotonic()) * 1000
