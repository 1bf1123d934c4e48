"""Every operation of the controller. Validation, routes, OpenAPI and the client follow it."""

import hashlib
import re
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Generic, Protocol, TypeVar, get_args

import msgspec
from msgspec import Meta

from orchestrator import models
from orchestrator.errors import InvalidInput
from orchestrator.models import Code, Name, Seed, StepNumber, Timeout
from sandbox_runtime.protocol.names import unknown
from sandbox_runtime.protocol.records import MEGABYTE, AppDoc, Diff, Evaluation, TaskDoc

R = TypeVar("R")
S = TypeVar("S")
KEY_PATTERN = "^[!-~]([ -~]{0,253}[!-~])?$"


class Operation(msgspec.Struct, Generic[R], forbid_unknown_fields=True, omit_defaults=True):
    """Fields named in the route go in the path; the rest in the body of a POST, else the query."""

    route: ClassVar[str]
    for_agents: ClassVar[bool] = False
    max_body_bytes: ClassVar[int] = 8 * MEGABYTE

    @classmethod
    def returns(cls) -> Any:
        return get_args(cls.__orig_bases__[0])[0]  # type: ignore[attr-defined]

    @classmethod
    def path_fields(cls) -> list[str]:
        return re.findall(r"{(\w+)}", cls.route)

    def fingerprint(self) -> str:
        return hashlib.sha256(self.route.encode() + to_json(self, order="sorted")).hexdigest()


class OnEpisode(Operation[R]):
    episode: Name


class Service(Protocol):
    """The controller, in this process or behind a URL."""

    def perform(self, operation: Operation[R], key: str | None = None) -> R:
        """With a `key`, a repeat of the operation returns the first answer."""

    def trace(self, episode: str) -> Iterator[bytes]: ...

    def close(self) -> None: ...


class ListEnvironments(Operation[list[models.EnvironmentInfo]]):
    """List the environments."""

    route = "GET /v1/environments"


class ShowEnvironment(Operation[models.EnvironmentDetail]):
    """Show an environment's limits, APIs and tasks."""

    route = "GET /v1/environments/{name}"
    name: Name


class ListTasks(Operation[list[TaskDoc]]):
    """List an environment's tasks."""

    route = "GET /v1/environments/{name}/tasks"
    name: Name


class Start(Operation[models.EpisodeInfo]):
    """Start an episode in a container of its own."""

    route = "POST /v1/episodes"
    environment: Name
    task: Name
    seed: Seed = 0
    data_seed: Seed = 0
    limits: dict[str, Any] = {}
    reuse: bool = False


class ListEpisodes(Operation[list[models.EpisodeInfo]]):
    """List episodes, newest first. `before` is the last id of the page before."""

    route = "GET /v1/episodes"
    status: models.Status | None = None
    limit: Annotated[int, Meta(ge=1, le=1000)] = 50
    before: Name | None = None


class Show(OnEpisode[models.EpisodeInfo]):
    """Show an episode. An agent's token sees only its id, its instruction and whether it runs."""

    route = "GET /v1/episodes/{episode}"
    for_agents = True


class Cancel(OnEpisode[models.EpisodeInfo]):
    """End an episode without grading it. One that has ended stays as it is."""

    route = "DELETE /v1/episodes/{episode}"


class ListApps(OnEpisode[list[AppDoc]]):
    """Show the API docs of an episode's apps."""

    route = "GET /v1/episodes/{episode}/apps"
    for_agents = True


class Execute(OnEpisode[models.Step]):
    """Run Python in the episode's kernel."""

    route = "POST /v1/episodes/{episode}/execute"
    for_agents = True
    code: Code
    timeout: Timeout | None = None
    expected_step: StepNumber | None = None


class Act(OnEpisode[models.Action]):
    """Call one API."""

    route = "POST /v1/episodes/{episode}/actions"
    for_agents = True
    action: Name
    parameters: dict[str, Any] = {}
    expected_step: StepNumber | None = None


class Batch(Operation[list[models.BatchAnswer]]):
    """Step many episodes at once. The steps of one episode run in order."""

    route = "POST /v1/batch"
    max_body_bytes = 64 * MEGABYTE
    steps: Annotated[list[models.BatchStep], Meta(max_length=1024)]


class Evaluate(OnEpisode[Evaluation]):
    """Grade the episode without ending it."""

    route = "POST /v1/episodes/{episode}/evaluate"


class GetDiff(OnEpisode[Diff]):
    """Show the rows added, changed and removed since the task began."""

    route = "GET /v1/episodes/{episode}/diff"


class GetSolution(OnEpisode[models.Solution]):
    """Show the task's reference solution."""

    route = "GET /v1/episodes/{episode}/solution"


class Heartbeat(OnEpisode[models.EpisodeInfo]):
    """Renew the lease of an episode that takes no steps."""

    route = "POST /v1/episodes/{episode}/heartbeat"


class Submit(OnEpisode[models.Result]):
    """End and grade the episode. An agent's token gets only an acknowledgement."""

    route = "POST /v1/episodes/{episode}/submit"
    for_agents = True


class MakeCheckpoint(OnEpisode[models.Checkpoint]):
    """Mark the state of the apps and the kernel."""

    route = "POST /v1/episodes/{episode}/checkpoints"


class Restore(OnEpisode[models.Restored]):
    """Bring back the state at a checkpoint."""

    route = "POST /v1/episodes/{episode}/restore"
    checkpoint: Name


class Fork(OnEpisode[list[models.EpisodeInfo]]):
    """Start independent episodes from the latest state, or from the state after `step`."""

    route = "POST /v1/episodes/{episode}/fork"
    count: Annotated[int, Meta(ge=1, le=256)] = 1
    step: StepNumber | None = None


class Replay(OnEpisode[models.Replayed]):
    """Run the episode's trace again in a new container, and compare."""

    route = "POST /v1/episodes/{episode}/replay"


class ReplayTrace(Operation[models.Replayed]):
    """Run an exported trace, given as its JSON Lines text, and compare."""

    route = "POST /v1/replays"
    max_body_bytes = 256 * MEGABYTE
    trace: str


def every_operation() -> list[type[Operation[Any]]]:
    kinds: list[Any] = [*Operation.__subclasses__(), *OnEpisode.__subclasses__()]
    return [kind for kind in kinds if kind is not OnEpisode]


def parse(kind: type[S], fields: Any, *, from_text: bool = False, noun: str = "field") -> S:
    try:
        return msgspec.convert(fields, kind, strict=not from_text)
    except (msgspec.ValidationError, UnicodeError) as error:
        known = getattr(kind, "__struct_fields__", ())
        in_path = set(kind.path_fields()) if issubclass(kind, Operation) else set()
        extra = [name for name in fields if name not in known] if isinstance(fields, dict) else []
        if extra and "unknown field" in str(error):
            raise InvalidInput(unknown(noun, str(extra[0]), set(known) - in_path)) from None
        what, _, where = str(error).partition(" - at `$.")
        if where == "status`":
            what = f"it is one of {', '.join(get_args(models.Status))}"
        message = (
            f"Invalid {noun} {where.rstrip('`')!r}: {what[:300]}." if where else f"{what[:300]}."
        )
        raise InvalidInput(message) from None


def to_json(value: object, **options: Any) -> bytes:
    try:
        return msgspec.json.encode(value, **options)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"The request is not plain JSON data: {error}.") from None


def check_key(key: object) -> None:
    if key is not None and not (isinstance(key, str) and re.fullmatch(KEY_PATTERN, key)):
        raise InvalidInput("An idempotency key is a string of 1 to 255 ASCII characters.")
