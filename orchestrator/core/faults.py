"""What the controller raises to itself when a container fails. Callers never see these."""

from orchestrator.models import Cause


class SandboxFault(Exception):
    def __init__(self, cause: Cause, message: str) -> None:
        super().__init__(message)
        self.cause: Cause = cause
        self.logs = ""


class StreamEnded(SandboxFault):
    """The container may still be running."""

    def __init__(self) -> None:
        super().__init__("container", "The container's stream ended.")
