"""A step's output, capped while it streams."""


class Capture:
    """Keeps the head and the tail, `limit` bytes in all."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._head = bytearray()
        self._tail = bytearray()
        self._total = 0

    def add(self, data: bytes) -> None:
        self._total += len(data)
        head_size = self._limit // 2
        room = head_size - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[: head_size - self._limit]

    @property
    def truncated(self) -> bool:
        return self._total > self._limit

    @property
    def text(self) -> str:
        gap = b"\n[%d bytes left out]\n" % (self._total - self._limit) if self.truncated else b""
        return (self._head + gap + self._tail).decode(errors="replace")
