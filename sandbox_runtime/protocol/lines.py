"""Newline framing that survives half a frame and a line with no end."""

import msgspec

_encode = msgspec.json.Encoder().encode


def frame(message: object) -> bytes:
    # The leading newline closes whatever an interrupted writer left open.
    return b"\n%b\n" % _encode(message)


class LineBuffer:
    """Splits a byte stream into lines. A line over `limit` is cut to `limit + 1` bytes."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._open = bytearray()

    @property
    def overflowed(self) -> bool:
        return len(self._open) > self.limit

    def feed(self, data: bytes) -> list[bytes]:
        keep = self.limit + 1
        *closed, rest = data.split(b"\n")
        if closed and self._open:
            self._open += closed[0]
            closed[0] = bytes(self._open)
            self._open.clear()
        self._open += rest[: keep - len(self._open)]
        return [line[:keep] for line in closed if line]
