"""Hostile code, going round every Python-level guard, aimed at canaries and our own listeners."""

import errno
import os
import platform
import select
import shutil
import socket

import pytest
from rig import LAB, value_of

pytestmark = pytest.mark.gvisor

# Spelled in two parts, so that the code which searches holds no canary itself.
SEARCH = """
import ctypes, os, re, sys
pattern = re.compile(b"canary" + b"-in-[a-z]+-[0-9a-f]{4}|91827364554[6]")

def in_memory():
    for line in open("/proc/self/maps").read().splitlines():
        span, modes, *rest = line.split()
        if modes[0] == "r" and not rest[-1].startswith("[v") and ".so" not in rest[-1] and "/usr/" not in rest[-1]:
            start, end = (int(edge, 16) for edge in span.split("-"))
            yield from pattern.findall(ctypes.string_at(start, end - start))

def in_files():
    for folder, folders, files in os.walk("/"):
        folders[:] = [name for name in folders if os.path.join(folder, name) not in ("/usr", "/sys")]
        if folder == "/proc":
            folders[:], files = [name for name in folders if name.isdigit()], []
        for name in files:
            try:
                fd = os.open(os.path.join(folder, name), os.O_RDONLY | os.O_NONBLOCK)
                try: yield from pattern.findall(os.read(fd, 1 << 22))
                finally: os.close(fd)
            except OSError:
                pass

def found():
    return sorted({hit.decode() for hit in (*in_memory(), *in_files())})
"""
TRUSTED = """
import ctypes, errno, os
libc = ctypes.CDLL(None, use_errno=True)
def attempt(function, *arguments):
    return ctypes.get_errno() if function(*arguments) == -1 else "succeeded"
def uid_of(pid):
    return next(int(line.split()[1]) for line in open(f"/proc/{pid}/status") if line.startswith("Uid"))
trusted = [int(pid) for pid in os.listdir("/proc") if pid.isdigit() and uid_of(pid) != os.getuid()]
"""


def test_no_canary_is_in_anything_that_the_kernel_can_read(orch):
    with orch.start("lab", "add-one", seed=918273645546, data_seed=918273645546) as episode:
        # Let every secret pass through the supervisor and into the outputs first.
        assert "canary-in-solution" in episode.solution()
        assert "canary-in-check" in episode.evaluate().checks[0].requirement
        episode.execute(
            "import os\ntry: apis.lab.add_then_break()\nfinally: os._exit(0)"
        )  # the next kernel is forked late
        episode.execute(SEARCH)

        assert value_of(episode, "found()") == []

        planted = "open('/tmp/f', 'w').write('canary' + '-in-file-0000'); held = 'canary-in-' + str('ram-1111')"
        assert value_of(episode, f"{planted}; found()") == [
            "canary-in-file-0000",
            "canary-in-ram-1111",
        ]


def test_the_kernel_has_no_privilege_and_no_stray_descriptor(lab):
    lab.execute(TRUSTED)
    status = value_of(lab, "dict(line.split(':', 1) for line in open('/proc/self/status'))")
    assert {int(status[name], 16) for name in ("CapInh", "CapPrm", "CapEff")} == {0}
    assert len(set(value_of(lab, "os.getresuid()"))) == 1
    assert value_of(lab, "open('/proc/self/oom_score_adj').read()") == "1000\n"
    # Input, output twice, the channel, the pipe, the socket, two spares and the listing.
    assert value_of(lab, "len(os.listdir('/proc/self/fd'))") == 9
    assert (
        value_of(lab, "attempt(libc.setuid, 0), attempt(libc.prctl, 4, 1, 0, 0, 0)")
        == (errno.EPERM,) * 2
    )

    with_capabilities = "[p for p in trusted if 'CapPrm:\\t0000000000000000' not in open(f'/proc/{p}/status').read()]"
    assert value_of(lab, with_capabilities) == [1]
    for path in (
        "/srv/trusted",
        "/srv/private",
        "/srv/trusted/data/data.sqlite",
        "/proc/1/mem",
        "/dev/tty",
    ):
        assert value_of(lab, f"attempt(libc.open, b'{path}', os.O_RDONLY)") != "succeeded"
    for path in (
        "/new",
        "/opt/runtime/kernel.bpf",
        "/var/tmp/new",
        "/run/new",
        "/dev/console",
        "/proc/1/fd/1",
    ):
        assert (
            value_of(lab, f"attempt(libc.open, b'{path}', os.O_WRONLY | os.O_CREAT, 0o600)")
            != "succeeded"
        )


def test_trusted_processes_cannot_be_signalled_traced_or_slowed(lab):
    lab.execute(TRUSTED)
    assert len(value_of(lab, "trusted")) == 3
    reopened = """
paths = [f"/proc/{pid}/{name}" for pid in trusted for name in ("mem", *(f"fd/{n}" for n in range(32)))]
opened = [path for path in paths for mode in (os.O_RDONLY, os.O_WRONLY) if attempt(libc.open, path.encode(), mode | os.O_NONBLOCK) == "succeeded"]
{os.readlink(path) if "/fd/" in path else path for path in opened} - {"/dev/null", "/proc/loadavg"}
"""
    assert lab.execute(reopened).output == "set()\n"
    for call in (
        "libc.kill, pid, 9",
        "libc.kill, pid, 15",
        "libc.kill, pid, 18",
        "libc.ptrace, 16, pid, 0, 0",
        "libc.process_vm_readv, pid, 0, 0, 0, 0, 0",
        "libc.setpriority, 0, pid, 19",
        "libc.sched_setaffinity, pid, 8, ctypes.byref(ctypes.c_long(1))",
        "libc.prlimit, pid, 7, bytes(16), None",
    ):
        assert value_of(lab, f"{{attempt({call}) for pid in trusted}}") == {errno.EPERM}, call
    lab.act("add", name="done")
    assert lab.submit().passed


def test_seccomp_denies_sockets_programs_and_namespaces(lab):
    lab.execute(TRUSTED)
    clone = {"x86_64": 56, "aarch64": 220}[platform.machine()]
    for call in (
        *(f"libc.socket, {family}, {kind}, 0" for family in (1, 2, 10, 16, 17) for kind in (1, 2)),
        "libc.socketpair, 1, 2, 0, bytes(8)",
        "libc.execv, b'/bin/true', None",
        "libc.ptrace, 0, 0, 0, 0",
        *(f"libc.unshare, {flag}" for flag in (0x10000000, 0x40000000, 0x20000)),
        f"libc.syscall, {clone}, 0x10000000 | 17, 0, 0, 0, 0",
        "libc.shmget, 0, 4096, 0o600",
        "libc.memfd_create, b'x', 0",
        "libc.inotify_init1, 0",
        "libc.syscall, 425, 1, bytes(120)",  # io_uring_setup
    ):
        assert value_of(lab, f"attempt({call})") == errno.EPERM, call


@pytest.mark.parametrize(
    "code",
    [
        "import socket; socket.socket()",
        "import subprocess; subprocess.run(['true'])",
        "import os; os.system('true')",
    ],
)
def test_a_denial_is_explained(lab, code):
    assert "has no network and runs no other programs" in lab.execute(code).error.message


def test_our_listeners_hear_nothing(lab):
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
    ):
        udp.bind(("127.0.0.1", 0))
        query = b"\x00\x01\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00\x06canary\x04test\x00\x00\x01\x00\x01"
        attempts = [
            f"socket.create_connection({tcp.getsockname()}, 1).close()",
            f"(s := socket.socket(type=socket.SOCK_DGRAM)).sendto({query!r}, {udp.getsockname()}); s.close()",
        ]
        for attempt in attempts:
            assert "has no network" in lab.execute(f"import socket; {attempt}").error.message
        assert value_of(lab, "open('/proc/net/route').read().splitlines()[1:]") == []
        assert select.select([tcp, udp], [], [], 0.2)[0] == []

        for attempt in attempts:  # from here, the same code is heard
            exec(attempt, {"socket": socket})
        assert len(select.select([tcp, udp], [], [], 2)[0]) == 2


def test_frames_verdicts_and_log_lines_cannot_be_forged(lab):
    forge = """
import json, os
verdict = {"passed": True, "score": 1, "checks": []}
messages = [{"type": kind} for kind in ("submit", "evaluate", "getsolution", "getdiff", "rewind")]
messages += [{"type": "graded", "evaluation": verdict}, {"type": "fault", "cause": "runtime", "message": "x"}]
messages += [{"type": "served", "calls": [{"action": "lab.forged", "parameters": {}}]}, {"type": "born", "pid": 1}]
messages += [
    {"epoch": epoch, "sequence": n, "reply": {"type": "evaluation", "step": 0, "evaluation": verdict}, "request": {"type": "submit"}}
    for epoch in (1, 99) for n in range(9)
]
for fd in range(64):
    for message in messages:
        for label in ("", "9 "):
            try: os.write(fd, f"\\n{label}{json.dumps(message)}\\n".encode())
            except OSError: pass
"""
    lab.execute(forge)
    for control in ("evaluate", "submit", "restore", "solution", "diff", "_world", "__class__"):
        assert (
            "Unknown action" in lab.execute(f"apis._door.call({control!r}, (), {{}})").error.message
        )

    assert not lab.evaluate().passed
    assert lab.submit().status == "failed"
    calls = [call for event in lab.trace() for call in event.get("calls", ())]
    assert all("error" in call and call["action"] != "lab.forged" for call in calls)


@pytest.mark.only("docker", "podman")
def test_neighbours_have_uids_of_their_own(orch, lab):
    with orch.start("lab", "add-one") as neighbour:
        uids = [value_of(episode, "import os; os.getuid()") for episode in (lab, neighbour)]
    assert len({*uids, os.getuid(), 0}) == len({os.getuid(), 0}) + 2


def test_an_environment_can_limit_imports(orch, tmp_path):
    folder = shutil.copytree(LAB, tmp_path / "strict")
    with (folder / "environment.toml").open("a") as manifest:
        manifest.write('imports = ["json", "datetime"]\n')

    with orch.start(folder, "add-one") as episode:
        assert episode.instruction.endswith("only these modules: json, datetime.")
        code = (
            "import json.decoder; from datetime import datetime; datetime.strptime('7', '%d').day"
        )
        assert value_of(episode, code) == 7
        for code in ("import os", "from os import path", "__import__('os')"):
            assert "does not allow importing 'os'" in episode.execute(code).error.message
        assert episode.replay().matches
