"""Every error that the SDK raises, with its HTTP status and the command line's exit code.

An agent's failure is never one of these: it is a step's `error`, or a result.
"""

from typing import Any

FAILED, BAD_INPUT, CONFLICT, UNAVAILABLE = 1, 2, 3, 4


class OrchestratorError(Exception):
    code = "internal_error"
    status = 500
    exit_code = UNAVAILABLE

    def __init__(self, message: str, **details: Any) -> None:
        super().__init__(message)
        self.details = details
        vars(self).update(details)

    def to_problem(self) -> dict[str, Any]:
        """The error as RFC 9457 describes it."""
        title = self.code.replace("_", " ").capitalize()
        problem = {"type": f"urn:orchestrator:{self.code}", "title": title, "status": self.status}
        return problem | {"detail": str(self)} | self.details

    @staticmethod
    def from_problem(problem: dict[str, Any]) -> "OrchestratorError":
        kinds = [OrchestratorError]
        for kind in kinds:
            kinds += kind.__subclasses__()
        code = problem["type"].rpartition(":")[2]
        kind = next((kind for kind in kinds if kind.code == code), OrchestratorError)
        details = {name: problem[name] for name in problem.keys() - {"type", "title", "detail"}}
        return kind(problem["detail"], **details)


class InvalidInput(OrchestratorError):
    code, status, exit_code = "invalid_input", 422, BAD_INPUT


class MalformedJson(InvalidInput):
    code, status = "malformed_json", 400


class TooLarge(InvalidInput):
    code, status = "too_large", 413


class KeyReused(InvalidInput):
    """An idempotency key came back with another request."""

    code = "idempotency_key_reused"


class InvalidEnvironment(InvalidInput):
    code = "invalid_environment"


class NotFound(OrchestratorError):
    code, status, exit_code = "not_found", 404, BAD_INPUT


class WrongMethod(InvalidInput):
    code, status = "method_not_allowed", 405


class Unauthorized(OrchestratorError):
    code, status, exit_code = "unauthorized", 401, BAD_INPUT


class Forbidden(OrchestratorError):
    code, status, exit_code = "forbidden", 403, BAD_INPUT


class ActionFailed(OrchestratorError):
    """An app refused an `act`. It changed nothing, and is in the trace as step `step`."""

    code, exit_code = "action_failed", BAD_INPUT
    reason: str
    step: int


class Conflict(OrchestratorError):
    code, status, exit_code = "conflict", 409, CONFLICT


class EpisodeEnded(Conflict):
    code = "episode_ended"


class EpisodeBusy(Conflict):
    code = "episode_busy"


class StaleStep(Conflict):
    code = "stale_step"
    next_step: int


class AtCapacity(OrchestratorError):
    code, status = "at_capacity", 429
    retry_after: int


class EpisodeErrored(OrchestratorError):
    """A fault of ours ended the episode. Its result has the logs, and a null score."""

    code, status = "episode_errored", 502
    episode: str
    cause: str


class EngineUnavailable(OrchestratorError):
    code, status = "engine_unavailable", 503


class ImageUnavailable(OrchestratorError):
    code, status = "image_unavailable", 503


class ServerUnavailable(OrchestratorError):
    code, status = "server_unavailable", 503


class StorageFailed(OrchestratorError):
    code, status = "storage_failed", 507


class DivergenceWarning(UserWarning):
    """A kernel was rebuilt by replay, and did not come out as it was."""
