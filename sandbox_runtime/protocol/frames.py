"""The requests and replies on a container's attach stream, one JSON frame a line."""

from typing import Annotated, Literal

from msgspec import Meta, Raw, Struct

from sandbox_runtime.protocol.records import (
    MEGABYTE,
    Call,
    Catalog,
    Diff,
    Evaluation,
    Limits,
    StepError,
    Usage,
)

MAX_FRAME_BYTES = 32 * MEGABYTE
UNCLAIMED_LEASE_SECONDS = 8.0
"""How long a container with no episode in it outlives the last frame from its controller."""

EXIT_OVERWHELMED = 3


def replay_allowance(recorded_seconds: float) -> float:
    """How long a replay of steps may take before it counts as diverged."""
    return 30 + 4 * recorded_seconds


class Message(Struct, tag=str.lower):
    pass


# Events: replies that the controller keeps as the trace.


class Step(Message):
    """An `execute` (with `code`) or an `act` (with its one call), taken after step `parent`."""

    number: int
    parent: int
    now: float
    seconds: Annotated[float, Meta(ge=0, le=86_400)]
    code: str | None = None
    output: str = ""
    truncated: bool = False
    error: StepError | None = None
    calls: list[Call] = []
    diverged: int | None = None

    @property
    def alters_kernel(self) -> bool:
        """A step that had to be stopped is rolled back; one that raised keeps its variables."""
        return self.code is not None and (self.error is None or self.error.kind == "exception")


class Checkpointed(Message, tag="checkpoint"):
    checkpoint: str
    step: int


class Restored(Message, tag="restore"):
    checkpoint: str
    step: int
    diverged: int | None


class Evaluated(Message, tag="evaluation"):
    step: int
    evaluation: Evaluation


Event = Step | Checkpointed | Restored | Evaluated


# Requests.


class Hello(Message):
    """Claims the stream for the frame's epoch."""


class Ping(Message):
    """Renews the lease."""


class Build(Message):
    data_seed: int
    limits: Limits


class Prepare(Message):
    """Wipes what an earlier episode left, and readies an app server and a kernel."""

    limits: Limits
    imports: list[str] | None
    reusable: bool = False


class Start(Message):
    task: str
    seed: int
    kernel_seed: int


class Execute(Message):
    code: str
    timeout: float | None


class Act(Message):
    action: str
    parameters: Raw


class Checkpoint(Message):
    checkpoint: str


class Restore(Message):
    checkpoint: str


class Adopt(Message):
    """Takes over recorded steps. `grade` skips the kernel; `audit` also repeats every read."""

    steps: list[Step]
    purpose: Literal["fork", "grade", "audit"]
    head: int | None = None


class Evaluate(Message):
    pass


class GetDiff(Message):
    pass


class GetSolution(Message):
    pass


class Submit(Message):
    """Ends every agent process and grades into the outputs."""


Request = (
    Hello
    | Ping
    | Build
    | Prepare
    | Start
    | Execute
    | Act
    | Checkpoint
    | Restore
    | Adopt
    | Evaluate
    | GetDiff
    | GetSolution
    | Submit
)


# Other replies.


class Receipt(Struct, frozen=True):
    """Where an event belongs in the trace. It is echoed, so any later owner can file the reply."""

    position: int
    key: str | None = None
    fingerprint: str | None = None


class Filed(Struct):
    receipt: Receipt
    event: Event


class Confinement(Struct):
    """The container as its supervisor finds it."""

    cgroup: dict[str, str]
    interfaces: list[str]
    writable: list[str]
    scratch_bytes: int
    capabilities: int
    no_new_privileges: bool


class Welcome(Message):
    sequence: int
    finished: bool
    unacknowledged: Filed | None
    confinement: Confinement


class Done(Message):
    pass


class Built(Message):
    catalog: Catalog


class Started(Message):
    instruction: str
    now: float


class Difference(Struct, frozen=True):
    step: int
    where: Literal["apps", "kernel"]
    message: str


class Adopted(Message):
    difference: Difference | None


class Diffed(Message):
    diff: Diff


class Solution(Message):
    code: str


class Refused(Message):
    """The request changed nothing."""

    reason: Literal["epoch", "sequence", "state", "budget", "checkpoint"]
    message: str


FaultCause = Literal["environment", "grader", "runtime", "disk", "overwhelmed"]


class Fault(Message):
    """The container cannot go on. `overwhelmed` is the agent's doing; the rest are not."""

    cause: FaultCause
    message: str


Reply = Event | Welcome | Done | Built | Started | Adopted | Diffed | Solution | Refused | Fault


class RequestFrame(Struct, omit_defaults=True):
    epoch: int
    sequence: int
    request: Request
    receipt: Receipt | None = None


class ReplyFrame(Struct):
    epoch: int
    sequence: int
    reply: Reply


class Verdict(Struct):
    """The file that a supervisor leaves in the outputs when its episode ends."""

    expired: bool
    evaluation: Evaluation
    diff: Diff
    usage: Usage
    unacknowledged: Filed | None
