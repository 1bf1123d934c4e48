"""Checkpoints, forks and replays."""

import json
import random

import pytest
from rig import value_of

from orchestrator import errors

STATE = "n, bump.__closure__[0].cell_contents, 'fractions' in sys.modules, [i['name'] for i in apis.lab.items()][3:], time.time(), sorted(os.listdir())"
SET_UP = """
import itertools, os, random, sys, time, uuid
def counter():
    count = 0
    def bump():
        nonlocal count
        count += 1
    return bump
n, bump, squares = 0, counter(), (i * i for i in itertools.count())
log = open('log', 'w', buffering=1); log.write('first\\n')
"""
NEXT = "next(squares), random.random(), random.Random().random(), str(uuid.uuid4()), apis.lab.log_in(), apis.lab.add('x')['id']"


@pytest.fixture
def busy(any_orch):
    with any_orch.start("lab", "add-one") as episode:
        assert episode.execute(SET_UP).error is None
        yield episode


@pytest.mark.quick
@pytest.mark.gvisor
def test_restore_brings_back_apps_clock_randomness_memory_and_files(busy):
    before = value_of(busy, STATE)
    mark = busy.checkpoint()
    future = value_of(busy, NEXT)

    for _ in range(3):
        busy.execute(
            "n += 1; bump(); import fractions; apis.lab.wait(5); os.mkdir('d'); log.write('lost\\n')"
        )
        assert value_of(busy, STATE) != before

        assert busy.restore(mark).diverged is None

        assert value_of(busy, STATE) == before
        assert busy.diff().added == []
        assert value_of(busy, NEXT) == future
        assert value_of(busy, "log.write('second\\n'); open('log').read()") == "first\nsecond\n"


@pytest.mark.parametrize("seed", range(3))
def test_checkpoints_restore_in_any_order_whatever_became_of_the_copies(lab, seed):
    """More checkpoints than there are copies, with the agent killing those that exist."""
    choose, marks = random.Random(seed), []
    lab.execute(SET_UP)
    for number in range(120):
        match choose.choice(["step", "step", "act", "mark", "mark", "restore", "sabotage"]):
            case "step":
                lab.execute(
                    f"n += random.randint(1, 9); bump(); apis.lab.add(str(n)); open('f{number}', 'w')"
                )
            case "act":
                lab.act("add", name=f"act {number}")
            case "mark":
                marks.append((value_of(lab, STATE), lab.diff(), lab.checkpoint()))
            case "restore" if marks:
                state, diff, mark = choose.choice(marks)
                assert lab.restore(mark.id).diverged is None
                assert (value_of(lab, STATE), lab.diff()) == (state, diff)
            case "sabotage" if choose.random() < 0.2:
                lab.execute("os.kill(-1, 9); apis.lab.add('stands'); os._exit(0)")
    assert len(marks) > 16
    lab.restore(marks[0][2])
    lab.submit()
    assert lab.replay().matches


def test_app_states_beyond_the_cache_are_rebuilt_from_the_log(lab):
    marks = []
    for number in range(300):
        lab.act("rename", item_id=1, name=str(number))
        marks.append(lab.checkpoint())
    for number in (3, 299, 0, 20):
        lab.restore(marks[number])
        assert lab.act("items")[0]["name"] == str(number)


@pytest.mark.quick
def test_an_unknown_checkpoint_changes_nothing_and_the_trace_keeps_old_branches(busy, any_orch):
    mark = busy.checkpoint()
    busy.execute("n = 5")
    with any_orch.start("lab", "add-one") as other, pytest.raises(errors.NotFound):
        busy.restore(other.checkpoint())
    assert value_of(busy, "n") == 5
    busy.restore(mark)
    busy.execute("n = 6")

    events = busy.trace()[1:]

    assert [event["type"] for event in events] == [
        "step",
        "checkpoint",
        "step",
        "step",
        "restore",
        "step",
    ]
    assert [(e["number"], e["parent"]) for e in events if "parent" in e] == [
        (1, 0),
        (2, 1),
        (3, 2),
        (4, 1),
    ]


def test_a_restore_gives_back_the_budget(orch):
    with orch.start("lab", "add-one", limits={"steps": 1}) as episode:
        mark = episode.checkpoint()
        for _ in range(3):
            assert [episode.execute("1").error is None for _ in range(2)] == [True, False]
            episode.restore(mark)


@pytest.mark.quick
def test_forks_are_equal_and_independent(busy):
    mark = busy.checkpoint()
    busy.execute("n = -1; apis.lab.add('abandoned')")
    busy.restore(mark)
    busy.execute("n = random.random(); bump(); apis.lab.add('shared')")
    busy.execute("apis.lab.add('stands'); n = 0; os._exit(0)")

    twins = busy.fork(2)

    everyone = [busy, *twins]
    assert len({episode.container_id for episode in everyone}) == 3
    assert (
        len({repr((value_of(episode, STATE), value_of(episode, NEXT))) for episode in everyone})
        == 1
    )
    twins[0].execute("n = 'mine'; apis.lab.remove(1)")
    assert [value_of(episode, "n == 'mine'") for episode in everyone] == [False, True, False]
    assert [len(episode.diff().removed) for episode in everyone] == [0, 1, 0]
    assert (twins[1].info().forked_from, twins[1].info().forked_at) == (busy.id, 4)
    twins[0].submit()
    assert twins[0].replay().matches


def test_a_finished_episode_forks_from_any_step(busy):
    for number in (1, 2):
        busy.execute(f"n = {number}; apis.lab.add('done')")
    assert not busy.submit().passed

    for step, n in ((1, 0), (2, 1), (None, 2)):
        with busy.fork(step=step)[0] as twin:
            assert value_of(twin, "n") == n
            assert twin.submit().passed == (n == 1)
    with busy.fork(step=0)[0] as twin:
        assert "NameError" in twin.execute("n").error.message
    with pytest.raises(errors.NotFound, match="The last is 3"):
        busy.fork(step=4)


def test_a_fork_whose_kernel_differs_says_so(lab):
    lab.execute("class A: pass\nA()")  # an address is no difference
    lab.execute("import time; time.monotonic_ns()")

    with pytest.warns(errors.DivergenceWarning, match="step 2"):
        [twin] = lab.fork()

    with twin:
        assert (twin.info().diverged, twin.execute("1").diverged) == (2, 2)


def test_an_environment_that_is_not_deterministic_is_not_forked(lab):
    lab.act("add_unrepeatable")
    with pytest.raises(errors.EpisodeErrored, match="not deterministic"):
        lab.fork(2)
    assert (lab.replay().step, lab.status()) == (1, "running")


@pytest.mark.parametrize(
    ("line", "edit", "step", "message"),
    [
        (2, lambda event: event.update(output="7\n"), 2, "another output"),
        (2, lambda event: event.update(code="print(3)"), 2, "another number of API calls"),
        (2, lambda event: event["calls"][0]["result"].pop(), 2, "API call 1 (lab.items)"),
        (3, lambda event: event["calls"][0]["parameters"].update(name="done"), 3, "lab.add"),
        (-1, lambda event: event["diff"]["added"].clear(), None, "diff differs"),
        (-1, lambda event: event["result"].update(score=1), None, "verdict differs"),
        (-1, lambda event: event["result"].update(status="passed"), None, "verdict differs"),
        (0, lambda event: event.update(instruction="Rest."), 0, "another instruction"),
    ],
)
@pytest.mark.only("docker")
def test_a_replay_names_what_was_tampered_with(busy, any_orch, tmp_path, line, edit, step, message):
    busy.execute("print(len(apis.lab.items()))")
    busy.act("add", name="other")
    busy.submit()
    trace, path = busy.trace(), tmp_path / "trace.jsonl"

    edit(trace[line])
    path.write_text("\n".join(map(json.dumps, trace)))
    replayed = any_orch.replay(path)

    assert (replayed.matches, replayed.step, message in replayed.message) == (False, step, True)


@pytest.mark.gvisor
@pytest.mark.parametrize(
    ("holding", "changing", "seen"),
    [
        (
            "os.mkdir('w'); os.chdir('w'); f = open('log', 'w', 1)",
            "pass",
            "(f.write('x\\n'), open('/tmp/w/log').read())[1]",
        ),
        (
            "import sqlite3; db = sqlite3.connect('db', isolation_level=None); db.execute('create table t (x)')",
            "db.execute('insert into t values (1)')",
            "db.execute('insert into t values (2)').lastrowid",
        ),
        ("import mmap; shared = mmap.mmap(-1, 9)", "shared[0] = 2", "shared[0]"),
        (
            "import tempfile; f = tempfile.TemporaryFile(buffering=0)",
            "f.write(b'x')",
            "f.seek(0), f.read()",
        ),
        (
            "f = open('a', 'wb', 0); f.write(bytes(5 << 20))",
            "os.remove('a')",
            "os.path.getsize('a')",
        ),
        (
            "open('a', 'wb', 0).write(bytes(5 << 20)); os.link('a', 'b')",
            "os.remove('b')",
            "os.stat('a').st_nlink",
        ),
        (
            "open('a', 'wb').truncate(7 << 20); open('b', 'wb', 0).write(bytes(3 << 20))",
            "os.remove('b')",
            "sorted(os.listdir())",
        ),
    ],
    ids=[
        "folder",
        "database",
        "shared memory",
        "nameless file",
        "deleted file",
        "hard link",
        "sparse file",
    ],
)
def test_restore_is_right_for_what_a_paused_copy_would_share_or_lose(orch, holding, changing, seen):
    with orch.start("lab", "add-one", limits={"scratch_mb": 8}) as episode:
        episode.execute("import os")
        early = episode.checkpoint()
        assert episode.execute(holding).error is None
        late = episode.checkpoint()
        expected = value_of(episode, seen)

        for marks in ([late], [early, late]):
            assert episode.execute(changing).error is None
            assert [episode.restore(mark).diverged for mark in marks][-1] is None
            assert value_of(episode, seen) == expected


def test_a_call_at_the_size_limit_can_be_replayed(lab):
    assert lab.execute("apis.lab.add('x' * ((1 << 20) - 20)); None").error is None
    with lab.fork()[0] as twin:
        assert twin.diff() == lab.diff()
