"""What the supervisor and its children say to each other, beyond the frames that it passes on."""

from typing import Annotated

from msgspec import Meta

from sandbox_runtime.protocol import frames
from sandbox_runtime.protocol.frames import Message
from sandbox_runtime.protocol.records import Call, Evaluation, Limits, StepError


class Fork(Message):
    """Asks for a copy of the receiver, which takes the enclosed socket as its channel."""


class Born(Message):
    pid: Annotated[int, Meta(gt=1, le=1 << 22)]


class Survey(Message):
    """Asks a kernel what it holds that a fork would share rather than copy."""


class Holdings(Message):
    inodes: list[int]
    copyable: bool


class Confine(Message):
    limits: Limits
    imports: list[str] | None


class Connect(Message):
    """Encloses a new output pipe and API socket."""


class Run(Message):
    ticket: int
    code: str
    now: float
    seed: int


class Ran(Message):
    ticket: int
    error: StepError | None
    connected: bool = False


class Serve(Message):
    """Answers the enclosed API socket until it closes: from `recorded`, if given."""

    max_calls: int
    recorded: list[Call] | None = None


class Served(Message):
    calls: list[Call]
    exhausted: str | None = None
    difference: str | None = None


class Repeat(Message):
    """Makes recorded calls again: those that changed something, or with `reads` all of them."""

    calls: list[Call]
    reads: bool


class Save(Message):
    step: int


class Saved(Message):
    steps: list[int]


class Rewind(Message):
    step: int


class Export(Message):
    """Writes a built file into the enclosed pipe."""

    name: str


class Graded(Message):
    evaluation: Evaluation


FromKernel = Born | Holdings | Ran | frames.Done
ToApp = (
    frames.Build
    | frames.Start
    | frames.Act
    | frames.Evaluate
    | frames.GetDiff
    | frames.GetSolution
    | Serve
    | Repeat
    | Save
    | Rewind
    | Export
)
FromApp = (
    Born
    | frames.Built
    | frames.Started
    | frames.Diffed
    | frames.Solution
    | frames.Done
    | frames.Fault
    | Served
    | Saved
    | Graded
)
