"""An episode's trace: its start, every event on every branch, and its end."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from orchestrator.errors import InvalidInput, NotFound
from orchestrator.models import TraceEnd, TraceLine, TraceStart
from orchestrator.store.store import Record, Store, decode_event
from sandbox_runtime.protocol import frames

_decode_line = msgspec.json.Decoder(TraceLine).decode


class Tree(NamedTuple):
    """Step `n` is `steps[n - 1]`; `head` is the step that the episode stands after."""

    steps: list[frames.Step]
    head: int

    @classmethod
    def of(cls, events: Iterable[object]) -> "Tree":
        steps, head = [], 0
        for event in events:
            if isinstance(event, frames.Step):
                steps.append(event)
                head = event.number
                if not 0 <= event.parent < event.number == len(steps):
                    raise InvalidInput(f"Step {len(steps)} of the trace is missing or misplaced.")
            elif isinstance(event, frames.Restored):
                head = event.step
                if not 0 <= head <= len(steps):
                    raise InvalidInput(f"The trace restores step {head}, which it does not have.")
        return cls(steps, head)

    def branch(self, end: int | None = None) -> list[frames.Step]:
        """The steps that led to `end`, numbered from 1 as if there had been no others."""
        end = self.head if end is None else end
        if end > len(self.steps):
            raise NotFound(f"There is no step {end}. The last is {len(self.steps)}.")
        backwards = []
        while end:
            backwards.append(self.steps[end - 1])
            end = backwards[-1].parent
        return [
            msgspec.structs.replace(step, number=parent + 1, parent=parent, diverged=None)
            for parent, step in enumerate(reversed(backwards))
        ]


class Trace(NamedTuple):
    start: TraceStart
    tree: Tree
    end: TraceEnd | None


def tree(store: Store, record: Record) -> Tree:
    return Tree.of(map(decode_event, store.events(record)))


def lines(store: Store, record: Record) -> Iterator[bytes]:
    yield msgspec.json.encode(TraceStart(**msgspec.structs.asdict(record.origin)))
    yield from map(str.encode, store.events(record))
    if record.result and record.ended_at:
        yield msgspec.json.encode(TraceEnd(record.ended_at, record.result, store.diff(record)))


def parse(numbered_lines: Iterable[tuple[int, str | bytes]]) -> Trace:
    parsed = []
    for number, line in numbered_lines:
        try:
            parsed.append(_decode_line(line))
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise InvalidInput(f"Line {number} of the trace cannot be read: {error}.") from None
    starts = [line for line in parsed if isinstance(line, TraceStart)]
    if len(starts) != 1 or starts[0] is not parsed[0]:
        raise InvalidInput('A trace has one line of type "start", which comes first.')
    ends = [line for line in parsed if isinstance(line, TraceEnd)]
    if ends and ends[0] is not parsed[-1]:
        raise InvalidInput('The line of type "end" must be the last of the trace.')
    return Trace(starts[0], Tree.of(parsed), ends[0] if ends else None)
