"""The data of an episode: limits, steps, diffs and verdicts."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Raw, Struct

MEGABYTE = 1 << 20
MAX_CODE_BYTES = MEGABYTE
MAX_ARGUMENT_BYTES = MEGABYTE
MAX_ARGUMENT_DEPTH = 32

ErrorKind = Literal["exception", "timeout", "memory", "limit", "crash"]


def is_too_deep(json: bytes, level: list[Any]) -> bool:
    """Whether the lists and dicts in `level`, which `json` spells, nest too deeply."""
    if json.count(b"[") + json.count(b"{") <= MAX_ARGUMENT_DEPTH:
        return False
    for _ in range(MAX_ARGUMENT_DEPTH + 1):
        values = (v for item in level for v in (item.values() if isinstance(item, dict) else item))
        level = [value for value in values if isinstance(value, list | tuple | dict)]
    return bool(level)


class Limits(Struct, frozen=True, forbid_unknown_fields=True):
    """What one episode may use. Totals count along the current branch."""

    steps: Annotated[int, Meta(ge=1, le=100_000)] = 2_000
    calls: Annotated[int, Meta(ge=1, le=1_000_000)] = 100_000
    seconds: Annotated[float, Meta(gt=0, le=86_400)] = 3_600
    step_calls: Annotated[int, Meta(ge=1, le=100_000)] = 5_000
    step_seconds: Annotated[float, Meta(gt=0, le=3_600)] = 100
    output_bytes: Annotated[int, Meta(ge=256, le=MEGABYTE)] = 65_536
    memory_mb: Annotated[int, Meta(ge=64, le=65_536)] = 512
    scratch_mb: Annotated[int, Meta(ge=1, le=16_384)] = 64
    processes: Annotated[int, Meta(ge=1, le=1_024)] = 32
    cpus: Annotated[float, Meta(ge=0.1, le=64)] = 1
    idle_seconds: Annotated[float, Meta(ge=1, le=604_800)] = 1_800


class Usage(Struct, frozen=True):
    """What the current branch has spent."""

    steps: int = 0
    calls: int = 0
    seconds: float = 0
    recorded_bytes: int = 0


class StepError(Struct, frozen=True):
    kind: ErrorKind
    message: str


class CallError(Struct, frozen=True):
    code: str
    status: Annotated[int, Meta(ge=400, le=599)]
    message: str


class Call(Struct, omit_defaults=True):
    """One API call. `now` is the simulated time after it, set only if it changed anything."""

    action: str
    parameters: Raw
    result: Raw = Raw(b"null")
    error: CallError | None = None
    now: float | None = None


class Check(Struct, frozen=True):
    requirement: str
    passed: bool
    message: str = ""


class Evaluation(Struct, frozen=True):
    passed: bool
    score: Annotated[float, Meta(ge=0, le=1)]
    checks: list[Check]


class RowChange(Struct, frozen=True):
    table: str
    key: str | int
    before: dict[str, Any] | None
    after: dict[str, Any] | None


class Diff(Struct, frozen=True):
    """The net change by row since the task began."""

    added: list[RowChange] = []
    changed: list[RowChange] = []
    removed: list[RowChange] = []
    truncated: bool = False


class ApiDoc(Struct, frozen=True):
    name: str
    description: str
    method: str
    path: str
    parameters: dict[str, Any]
    response: dict[str, Any]


class AppDoc(Struct, frozen=True):
    name: str
    description: str
    apis: list[ApiDoc]


class TaskDoc(Struct, frozen=True):
    name: str
    description: str
    difficulty: int


class Catalog(Struct, frozen=True):
    apps: list[AppDoc]
    tasks: list[TaskDoc]
