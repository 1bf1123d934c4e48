"""What the controller answers with, in the SDK and as JSON."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from sandbox_runtime.protocol import frames
from sandbox_runtime.protocol.records import (
    MAX_CODE_BYTES,
    AppDoc,
    Check,
    Diff,
    Limits,
    StepError,
    TaskDoc,
    Usage,
)

Status = Literal["running", "passed", "failed", "errored", "cancelled", "expired"]
Cause = frames.FaultCause | Literal["container", "engine", "limits", "protocol", "unresponsive"]
Name = Annotated[str, Meta(min_length=1, max_length=4096)]
Seed = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Code = Annotated[str, Meta(max_length=MAX_CODE_BYTES)]
Timeout = Annotated[float, Meta(gt=0, le=3600)]
StepNumber = Annotated[int, Meta(ge=0, le=2**31)]


class Step(Struct, frozen=True):
    """`diverged` names the first step whose replay differed, if this kernel was rebuilt."""

    number: int
    output: str = ""
    truncated: bool = False
    error: StepError | None = None
    diverged: int | None = None


class Action(Struct, frozen=True):
    number: int
    result: Any


class Checkpoint(Struct, frozen=True):
    id: str
    step: int


class Restored(Struct, frozen=True):
    step: int
    diverged: int | None


class Result(Struct, frozen=True):
    """How an episode ended. `score` is `None` if it was not graded."""

    status: Status
    limits: Limits
    passed: bool = False
    score: float | None = None
    checks: list[Check] = []
    usage: Usage | None = None
    cause: Cause | None = None
    message: str = ""
    logs: str = ""


class Origin(Struct, frozen=True, kw_only=True):
    """All that an episode started from. `now` is its simulated time then, as a timestamp."""

    id: str
    environment: str
    environment_version: str
    environment_digest: str
    task: str
    seed: Seed
    data_seed: Seed
    kernel_seed: Seed
    limits: Limits
    image: str
    created_at: datetime
    instruction: str = ""
    now: float = 0
    forked_from: str | None = None
    forked_at: int | None = None
    diverged: int | None = None


class EpisodeInfo(Origin, frozen=True, kw_only=True):
    status: Status
    container_id: str | None
    agent_token: str
    result: Result | None


class AgentView(Struct, frozen=True):
    """All that an agent's token learns of its episode."""

    id: str
    instruction: str
    status: Literal["running", "ended"]


class EnvironmentInfo(Struct, frozen=True):
    name: str
    version: str
    description: str
    error: str | None = None


class EnvironmentDetail(Struct, frozen=True):
    name: str
    version: str
    description: str
    limits: Limits
    apps: list[AppDoc]
    tasks: list[TaskDoc]


class Solution(Struct, frozen=True):
    code: str


class BatchStep(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """One step of a batch: `code`, or an `action` with its `parameters`."""

    episode: Name
    code: Code | None = None
    action: Name | None = None
    parameters: dict[str, Any] = {}
    timeout: Timeout | None = None
    expected_step: StepNumber | None = None


class BatchAnswer(Struct, frozen=True, omit_defaults=True):
    step: Step | None = None
    action: Action | None = None
    problem: dict[str, Any] | None = None


class Replayed(Struct, frozen=True):
    """`step` is the first that differs; it is `None` if only the diff or the verdict does."""

    matches: bool
    steps: int
    step: int | None = None
    message: str = ""


class Collected(Struct, frozen=True):
    episodes: list[str]
    containers: list[str]


class Finding(Struct, frozen=True):
    name: str
    ok: bool
    found: str
    fix: str = ""


class TraceStart(Origin, frozen=True, kw_only=True, tag="start"):
    format: Literal[1] = 1


class TraceEnd(Struct, frozen=True, tag="end"):
    ended_at: datetime
    result: Result
    diff: Diff | None


TraceLine = TraceStart | frames.Event | TraceEnd
