"""The controller's end of the protocol: one request at a time, each with its reply."""

from time import monotonic
from typing import TypeVar

import msgspec

from orchestrator.core.faults import SandboxFault, StreamEnded
from orchestrator.engines.attachment import Attachment
from sandbox_runtime.protocol import frames
from sandbox_runtime.protocol.lines import LineBuffer, frame

T = TypeVar("T")
MAX_NOISE_BYTES = 4_096
_decode = msgspec.json.Decoder(frames.ReplyFrame).decode


class Refusal(Exception):
    def __init__(self, refused: frames.Refused) -> None:
        super().__init__(refused.message)
        self.reason = refused.reason


class Wire:
    def __init__(self, attachment: Attachment, epoch: int) -> None:
        self.attachment = attachment
        self.epoch = epoch
        self.noise = b""
        self._sequence = 0
        self._lines = LineBuffer(frames.MAX_FRAME_BYTES)

    def hello(self, timeout: float) -> frames.Welcome:
        """Until the welcome, the stream may carry the end of a reply to an earlier owner."""
        welcome = self._exchange(frames.Hello(), frames.Welcome, timeout, None)
        self._sequence = welcome.sequence
        return welcome

    def ask(
        self,
        request: frames.Request,
        expected: type[T],
        timeout: float,
        receipt: frames.Receipt | None = None,
    ) -> T:
        self._sequence += 1
        return self._exchange(request, expected, timeout, receipt)

    def _exchange(
        self,
        request: frames.Request,
        expected: type[T],
        timeout: float,
        receipt: frames.Receipt | None,
    ) -> T:
        deadline = monotonic() + timeout
        sent = frames.RequestFrame(self.epoch, self._sequence, request, receipt)
        try:
            self.attachment.send(frame(sent), deadline)
            reply = self._reply(deadline, synchronised=not isinstance(request, frames.Hello))
        except EOFError:
            raise StreamEnded from None
        except TimeoutError:
            message = f"The container gave no answer in {timeout:.0f} s."
            raise SandboxFault("unresponsive", message) from None
        if isinstance(reply, expected):
            return reply
        if isinstance(reply, frames.Fault):
            raise SandboxFault(reply.cause, reply.message[:4000])
        if isinstance(reply, frames.Refused) and reply.reason in ("budget", "checkpoint"):
            raise Refusal(reply)
        raise SandboxFault("protocol", f"The container answered out of turn: {str(reply)[:200]}")

    def _reply(self, deadline: float, *, synchronised: bool) -> frames.Reply:
        while True:
            for line in self._lines.feed(self.attachment.receive(deadline)):
                try:
                    received = _decode(line.decode())  # raw parts must be UTF-8 too
                except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
                    if synchronised:
                        message = f"The container sent a malformed frame: {str(error)[:200]}"
                        raise SandboxFault("protocol", message) from None
                    self.noise = (self.noise + line[:MAX_NOISE_BYTES] + b"\n")[-MAX_NOISE_BYTES:]
                    continue
                if (received.epoch, received.sequence) == (self.epoch, self._sequence):
                    return received.reply
            if self._lines.overflowed:
                raise SandboxFault("protocol", "The container sent an oversized frame.")
