"""The exception that ends a container's service."""

from sandbox_runtime.protocol.frames import FaultCause


class Fatal(Exception):
    def __init__(self, cause: FaultCause, message: str) -> None:
        super().__init__(message)
        self.cause = cause
