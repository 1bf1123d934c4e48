"""What an `Orchestrator` and its episodes share: the service, and who must be cleaned up."""

from contextlib import suppress
from typing import Any, TypeVar

from orchestrator import operations as ops
from orchestrator.errors import OrchestratorError

R = TypeVar("R")


class Session:
    def __init__(self, service: ops.Service) -> None:
        self.service = service
        self.attached: set[str] = set()
        self.closed = False

    def do(self, kind: type[ops.Operation[R]], key: str | None = None, /, **fields: Any) -> R:
        if self.closed:
            raise OrchestratorError("This Orchestrator is closed. Open a new one.")
        ops.check_key(key)
        return self.service.perform(ops.parse(kind, fields, noun="argument"), key)

    def close(self) -> None:
        try:
            while self.attached:
                with suppress(OrchestratorError):  # the lease will end it
                    self.do(ops.Cancel, episode=self.attached.pop())
        finally:
            self.closed = True
            self.service.close()
