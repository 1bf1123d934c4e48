"""Seeded property tests of the protocol and of the diff."""

import socket
import struct
import time
from contextlib import closing, suppress

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator import errors
from orchestrator.engines.attachment import Attachment
from sandbox_runtime.protocol import frames
from sandbox_runtime.protocol.lines import LineBuffer, frame
from sandbox_runtime.protocol.records import is_too_deep
from sandbox_runtime.supervisor.capture import Capture

pytestmark = pytest.mark.quick
numbers = st.integers(0, 2**31)
values = st.recursive(
    st.none() | st.booleans() | numbers | st.text(max_size=9),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=6,
)
requests = st.one_of(
    st.builds(frames.Execute, st.text(), st.none() | st.floats(0.1, 99)),
    st.builds(
        frames.Act, st.text(), values.map(lambda value: msgspec.Raw(msgspec.json.encode(value)))
    ),
    st.builds(frames.Restore, st.text()),
    st.builds(frames.Submit),
)
request_frames = st.builds(frames.RequestFrame, numbers, numbers, requests, st.none())


def pieces(data, draw):
    cuts = sorted(draw(st.lists(st.integers(0, len(data)), max_size=12)))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True)]


@given(
    st.lists(st.tuples(st.binary(), request_frames, st.floats(0, 0.9), request_frames), max_size=5),
    st.data(),
)
def test_whole_frames_arrive_whatever_comes_between_and_however_they_are_cut(traffic, data):
    stream = b"".join(
        noise + frame(broken)[: int(share * (len(frame(broken)) - 1))] + frame(whole)
        for noise, broken, share, whole in traffic
    )
    lines, received = LineBuffer(1 << 20), []
    for piece in pieces(stream, data.draw):
        for line in lines.feed(piece):
            with suppress(msgspec.DecodeError, UnicodeError):
                received.append(msgspec.json.decode(line, type=frames.RequestFrame))

    assert received == [whole for *_, whole in traffic]


@given(st.lists(st.binary(max_size=40)), st.integers(1, 30), st.data())
def test_long_lines_are_cut_and_never_held(parts, limit, data):
    stream, lines, received = b"\n".join([*parts, b""]), LineBuffer(limit), []
    for piece in pieces(stream, data.draw):
        received += lines.feed(piece)
        assert len(lines._open) <= limit + 1

    assert received == [line[: limit + 1] for line in stream.split(b"\n") if line]


@given(st.lists(st.binary(max_size=30)), st.data())
def test_a_multiplexed_stream_unwraps_however_it_is_cut(payloads, data):
    stream = b"".join(struct.pack(">B3xI", 1, len(payload)) + payload for payload in payloads)
    ours, theirs = socket.socketpair()
    with ours, theirs, closing(Attachment(ours.fileno(), multiplexed=True)) as attachment:
        received = b""
        for piece in filter(None, pieces(stream, data.draw)):
            theirs.sendall(piece)
            received += attachment.receive(time.monotonic() + 5)

    assert received == b"".join(payloads)


@given(st.text("abc\n", max_size=80), st.integers(2, 60), st.data())
def test_output_keeps_its_ends(text, limit, data):
    capture = Capture(limit)
    for piece in pieces(text.encode(), data.draw):
        capture.add(piece)

    head, tail = text[: limit // 2], text[limit // 2 - limit :]
    cut = f"{head}\n[{len(text) - limit} bytes left out]\n{tail}"
    assert (capture.text, capture.truncated) == (
        (cut, True) if len(text) > limit else (text, False)
    )


@given(st.lists(st.booleans(), max_size=40))
def test_depth_is_counted_through_lists_and_dicts(levels):
    value = "[[[["
    for as_list in levels:
        value = [0, value] if as_list else {"key": value}
    parameters = {"argument": value}
    assert is_too_deep(msgspec.json.encode(parameters), [parameters]) == (len(levels) > 32)


item = st.integers(1, 8)
name = st.sampled_from(["item 0", "item 1", "a"]) | st.text(max_size=5) | st.just("x" * 9000)
extra = st.none() | st.dictionaries(st.text(max_size=3), values, max_size=2)
operations = st.one_of(
    st.tuples(
        st.just("add"),
        st.fixed_dictionaries({"name": name, "size": st.floats(-9, 9), "extra": extra}),
    ),
    st.tuples(st.just("rename"), st.fixed_dictionaries({"item_id": item, "name": name})),
    st.tuples(st.sampled_from(["remove", "look"]), st.fixed_dictionaries({"item_id": item})),
    st.tuples(st.sampled_from(["add_then_refuse", "checkpoint", "restore"]), st.just({})),
)


@pytest.mark.only("docker")
def test_base_plus_diff_is_the_end_state(orch):
    @settings(max_examples=80)
    @given(st.lists(operations, min_size=3, max_size=30))
    def check(steps):
        with orch.start("lab", "add-one", reuse=True) as episode:
            rows = {row["id"]: row for row in episode.act("items")}
            marks = [episode.checkpoint()]
            for action, parameters in steps:
                if action == "checkpoint":
                    marks.append(episode.checkpoint())
                elif action == "restore":
                    episode.restore(marks[len(marks) // 2])
                else:
                    with suppress(errors.ActionFailed):
                        episode.call(action, parameters)

            diff = episode.diff()
            for change in (*diff.removed, *diff.changed, *diff.added):
                assert change.before != change.after
                assert rows.pop(change.key, None) == change.before
                if change.after:
                    rows[change.key] = change.after
            assert rows == {row["id"]: row for row in episode.act("items")}

    check()
