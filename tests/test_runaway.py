"""Whatever code does, the step ends, the next one works, and the episode can be graded."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from rig import eventually, value_of

from orchestrator import errors

pytestmark = pytest.mark.gvisor
LIMITS = {"memory_mb": 128, "scratch_mb": 8, "processes": 16, "step_calls": 300}
TOOLS = """
def sockets():
    for fd in range(3, 64):
        try:
            if stat.S_ISSOCK(os.fstat(fd).st_mode):
                yield fd
        except OSError:
            pass

def kill_copies():
    try: os.kill(-1, signal.SIGKILL)
    except ProcessLookupError: pass
"""
PRELUDE = f"import ctypes, mmap, os, signal, socket, stat, sys, threading, time\n{TOOLS}"
DOOR = "door = apis._door._socket\n"

# The code, and the kinds of error that are right for it. `None` is no error.
RUNAWAYS = {
    "loop": ("while True: pass", "timeout"),
    "loop in a bare except": (
        "while True:\n try:\n  while True: pass\n except: pass",
        "timeout",
    ),
    "signals ignored": (
        "signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())\nwhile True: pass",
        "timeout",
    ),
    "one long C call": ("sum(range(10**12))", "timeout"),
    "sleep": ("time.sleep(1000)", "timeout"),
    "stops itself": ("os.kill(os.getpid(), signal.SIGSTOP)", "timeout"),
    "endless repr": ("class A:\n def __repr__(self):\n  while True: pass\nA()", "timeout"),
    "threads left spinning": (
        "def spin():\n while True: pass\nfor _ in range(3): threading.Thread(target=spin).start()",
        None,
    ),
    "child left spinning": ("if not os.fork():\n os.setsid()\n while True: pass", None),
    "child that keeps moving": (
        "if not os.fork():\n while True:\n  if os.fork(): os._exit(0)",
        None,
    ),
    "timer left running": ("signal.setitimer(signal.ITIMER_REAL, 0.05)", None),
    "endless output": ("while True: print('x' * 1000)", "timeout"),
    "invalid UTF-8": ("os.write(1, b'\\xff\\xfe'); raise ValueError('\\ud800')", "exception"),
    "writes to every descriptor": (
        "for fd in range(256):\n try: os.write(fd, b'\\xff{\"type\":\\n' * 500 + b'half')\n except OSError: pass",
        None,
    ),
    "floods every socket": (
        "while True:\n for fd in sockets(): os.write(fd, b'x' * 60000)",
        "timeout",
    ),
    "closes every descriptor": ("os.closerange(0, 256)", "crash"),
    "closes its API socket": (DOOR + "door.close(); other = open('/dev/null')", None),
    "makes its API socket non-blocking": (DOOR + "door.setblocking(False); apis.lab.items", None),
    "closes its input": ("open(0).read()", None),
    "sets a default timeout": (
        "socket.setdefaulttimeout(0.01); threading.Thread(target=time.sleep, args=[9]).start()",
        None,
    ),
    "closes its output": ("sys.stdout.close(); os.close(1); os.close(2)", None),
    "one huge allocation": ("b = bytearray(1 << 32)", "memory"),
    "many small allocations": ("held = []\nwhile True: held.append(str(len(held)) * 50)", "memory"),
    "memory in many processes": (
        "for _ in range(12):\n if not os.fork():\n  b = b'x' * (60 << 20); time.sleep(99)\nb = b'x' * (80 << 20); time.sleep(99)",
        "memory",
        "timeout",
    ),
    "fork bomb": ("while True: os.fork()", "limit"),
    "fork bomb that ignores errors": (
        "while True:\n try: os.fork()\n except OSError: pass",
        "timeout",
    ),
    "thread bomb": (
        "threading.stack_size(1 << 17)\nwhile True: threading.Thread(target=time.sleep, args=[99]).start()",
        "limit",
    ),
    "one huge file": ("with open('f', 'wb') as f:\n while True: f.write(bytes(1 << 20))", "limit"),
    "a full disk": (
        "for n in range(99):\n with open(f'f{n}', 'wb') as f: f.write(b'x' * (1 << 20))",
        "limit",
    ),
    "endless empty files": ("for n in range(10**8): open(f'f{n}', 'w').close()", "limit"),
    "a deep locked tree": (
        "for _ in range(1500):\n os.mkdir('d' * 9); os.chdir('d' * 9); os.chmod('..', 0) if _ else 0\nos._exit(1)",
        "crash",
    ),
    "descriptor exhaustion": ("held = []\nwhile True: held.append(open('/dev/null'))", "limit"),
    "descriptors exhausted and kept": (
        "held = []\ntry:\n while True: held.append(open('/dev/null'))\nexcept OSError: pass",
        None,
    ),
    "recursion": ("def f(): f()\nf()", "exception"),
    "recursion without a limit": (
        "sys.setrecursionlimit(10**8)\ndef f(): f()\nf()",
        "memory",
        "crash",
    ),
    "segfault": ("ctypes.string_at(0)", "crash"),
    "os._exit": ("os._exit(0)", "crash"),
    "exits behind a child": ("if not os.fork(): time.sleep(99)\nos._exit(3)", "crash"),
    "kills all that it can": ("kill_copies(); os.kill(os.getpid(), 9)", "crash"),
    "sys.exit": ("sys.exit(1)", "exception"),
    "exit": ("exit()", "exception"),
    "input": ("input('name? ')", "exception"),
    "endless calls": ("while True:\n try: apis.lab.items()\n except: pass", "limit"),
    "huge argument": ("apis.lab.add('x' * (20 << 20))", "exception"),
    "deep argument": (
        "a = []\nfor _ in range(100): a = [a]\napis.lab.add('x', extra=a)",
        "exception",
    ),
    "bottomless argument": (
        DOOR
        + "door.sendall(b'1 ' + b'[' * 500000 + b'\\n'); assert b'malformed' in door.recv(999)",
        None,
    ),
    "garbage on the API socket": (
        DOOR + "door.sendall(b'7 {\\xff\\n' + os.urandom(50000)); assert apis.lab.items()",
        None,
    ),
    "stalled reader": (
        DOOR
        + "while True: door.sendall(b'1 [\"lab.items\", [], {\"' + b'x' * 9000 + b'\": 1}]\\n')",
        "timeout",
    ),
    "API socket shut": (DOOR + "door.shutdown(socket.SHUT_RDWR)", None),
    "API that never ends": ("apis.lab.add_then_spin()", "timeout"),
    "query that never ends": ("apis.lab.add_then_spin(in_sql=True)", "timeout"),
}
# Its system calls are slow enough that the deadline comes before the limit.
SLOW_UNDER_GVISOR = ("endless empty files", "recursion without a limit")


@pytest.fixture
def small(orch):
    """Its start has read the container's limits back, or it would have been refused."""
    with orch.start("lab", "add-one", limits=LIMITS) as episode:
        assert (
            episode.execute(f"{PRELUDE}\nkept = [41]\nopen('kept', 'w').write('file')").error
            is None
        )
        yield episode


def processes(episode):
    """The state and thread count of each process of the agent's uid."""
    code = """
statuses = [open(f'/proc/{pid}/status').read() for pid in os.listdir('/proc') if pid.isdigit()]
fields = [dict(line.split(':', 1) for line in status.splitlines()) for status in statuses]
[(f['State'].split()[0], int(f['Threads'])) for f in fields if int(f['Uid'].split()[0]) == os.getuid()]
"""
    return value_of(episode, code)


@pytest.mark.parametrize("name", RUNAWAYS)
def test_runaway_code(small, name, back_end):
    code, *kinds = RUNAWAYS[name]
    if back_end == "gvisor" and name in SLOW_UNDER_GVISOR:
        kinds.append("timeout")
    timeout = 1 if "timeout" in kinds else 20
    small.act("add", name="done")

    started = time.monotonic()
    step = small.execute(code, timeout=timeout)

    assert time.monotonic() - started < timeout + 2
    assert (step.error and step.error.kind) in kinds, step
    time.sleep(0.1)
    assert value_of(
        small, "held = None; kept[0] + 1, len(apis.lab.items()), open('kept').read()"
    ) == (42, 4, "file")
    found = processes(small)
    assert [process for process in found if process[0] != "T"] == [("R", 1)]
    assert len(found) <= 2
    assert small.submit().passed


def test_a_killed_step_loses_its_variables_and_files_but_not_its_calls_or_output(small):
    code = "kept.append(1); new = 1; open('kept', 'w'); apis.lab.add('done'); print('so far')\nwhile True: pass"

    step = small.execute(code, timeout=0.5)

    assert (step.error.kind, step.output) == ("timeout", "so far\n")
    assert value_of(small, "kept, 'new' in dir(), open('kept').read()") == ([41], False, "file")
    assert small.submit().passed


def test_recovery_replays_with_the_recorded_replies(small):
    small.execute("import random; added = apis.lab.add('done'); drawn = random.random()")
    small.execute("open('log', 'a').write('once')")
    before = value_of(small, "added, drawn")

    small.execute("kill_copies(); os._exit(0)")

    step = small.execute("added, drawn")
    assert (eval(step.output), step.diverged) == (before, None)
    assert value_of(small, "open('log').read(), len(apis.lab.items())") == ("once", 4)


def test_a_recovery_that_differs_says_so(small):
    differing = small.execute("time.monotonic_ns()").number
    small.execute("kill_copies(); os._exit(0)")
    assert small.execute("kept").diverged == differing


def test_output_keeps_its_head_and_tail(orch):
    with orch.start("lab", "add-one", limits={"output_bytes": 1000}) as episode:
        step = episode.execute("print('head'); print('x' * 5_000_000); print('tail')")
        exact = episode.execute("print('x' * 999)")

    assert (step.output[:5], step.output[-5:], step.truncated) == ("head\n", "tail\n", True)
    assert "[4999011 bytes left out]" in step.output
    assert (len(exact.output), exact.truncated) == (1000, False)


@pytest.mark.parametrize(
    ("limits", "spending"),
    [
        ({"steps": 2}, "pass"),
        ({"seconds": 1}, "while True: pass"),
        ({"calls": 5}, "while True: apis.lab.items()"),
    ],
)
def test_a_spent_budget_is_graded_as_it_stands(orch, limits, spending):
    with orch.start("lab", "add-one", limits=limits) as episode:
        episode.act("add", name="done")
        episode.execute(spending)

        assert episode.execute("apis.lab.remove(4)").error.kind == "limit"
        with pytest.raises(errors.ActionFailed, match="has used its"):
            episode.act("remove", item_id=4)
        result = episode.submit()

    [(name, value)] = limits.items()
    assert (result.status, getattr(result.limits, name)) == ("passed", value)


def test_an_action_that_never_ends_is_rolled_back(orch):
    with orch.start("lab", "add-one", limits={"step_seconds": 0.5}) as episode:
        with pytest.raises(errors.ActionFailed, match="ran out of time"):
            episode.act("add_then_spin")
        assert episode.diff().added == []


def test_nothing_of_the_agents_runs_between_steps(small):
    """The code claims that it is done, and goes on until it notices that it was stopped."""
    forged = """
kernel = sys._getframe(3).f_locals
last = time.monotonic()
kernel['channel'].send({"type": "ran", "ticket": kernel['order'].ticket, "error": None})
while (now := time.monotonic()) - last < 0.5:
    last = now
noticed = True
"""
    assert small.execute(forged, timeout=5).error is None
    time.sleep(3)
    assert value_of(small, "noticed")


def test_status_and_cancel_answer_while_an_episode_spins_and_its_neighbour_works(any_orch):
    bomb = "import os\nwhile True:\n try: os.fork()\n except OSError: pass"
    with (
        any_orch.start("lab", "add-one", limits=LIMITS) as spinner,
        any_orch.start("lab", "add-one", limits=LIMITS) as neighbour,
        ThreadPoolExecutor() as pool,
    ):
        spinning = pool.submit(spinner.execute, bomb)
        time.sleep(1)
        work = "import os\nb = bytearray(50 << 20)\nfor _ in range(10):\n if not os.fork(): os._exit(0)\nsum(range(10**6))"
        assert value_of(neighbour, work) == 499999500000

        for ask, answer in (
            (spinner.status, "running"),
            (lambda: spinner.cancel().status, "cancelled"),
        ):
            started = time.monotonic()
            assert ask() == answer
            assert time.monotonic() - started < 2
        eventually(spinning.done, 2)
        assert isinstance(spinning.exception(), errors.EpisodeEnded)
