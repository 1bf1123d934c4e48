"""The clean process from which every kernel is forked, and a kernel's life after that."""

import ctypes
import gc
import os
import resource
import signal
import socket
from contextlib import suppress
from typing import Any

import msgspec

from sandbox_runtime import identity
from sandbox_runtime.channel import Channel
from sandbox_runtime.kernel import holdings
from sandbox_runtime.kernel.notebook import Notebook
from sandbox_runtime.messages import Confine, Connect, Fork, Ran, Run, Survey
from sandbox_runtime.protocol import layout
from sandbox_runtime.protocol.frames import Done
from sandbox_runtime.protocol.records import MEGABYTE, Limits

SECCOMP_PROGRAM = "/opt/runtime/kernel.bpf"
MAX_DESCRIPTORS = 256
_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, _INSTRUCTION_BYTES = 22, 2, 8
_libc = ctypes.CDLL(None, use_errno=True)


class _Program(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


def serve(end: socket.socket, uids: identity.Uids) -> None:
    # Signals are checked against the real uid, so the agent cannot touch this process; yet its
    # children may take the effective uid as their only one without holding any capability.
    identity.become(real=uids.kernel_template, effective=uids.kernel, groups=[])
    with open(SECCOMP_PROGRAM, "rb") as file:
        _filter_system_calls(file.read())
    channel: Channel[Any] = Channel(
        end, msgspec.json.Decoder(Fork | Confine | Connect | Survey | Run)
    )
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # gVisor sends it to groups with a stopped member
    gc.freeze()
    while not channel.fork(channel.receive_order()[1][0]):
        pass

    order, _ = channel.receive_order()
    os.setresuid(uids.kernel, uids.kernel, uids.kernel)
    os.chdir(layout.SCRATCH)
    _limit(order.limits)
    notebook = Notebook(order.imports)
    for log in (1, 2):  # held until now, to explain a failure above
        os.dup2(0, log)
    channel.send(Done())
    _obey(channel, notebook)


def _limit(limits: Limits) -> None:
    for kind, value in (
        (resource.RLIMIT_AS, limits.memory_mb * MEGABYTE),
        (resource.RLIMIT_FSIZE, limits.scratch_mb * MEGABYTE),
        # Paused copies, and the two processes of a fork, run under the same uid.
        (resource.RLIMIT_NPROC, limits.processes + layout.MAX_KERNEL_COPIES + 2),
        (resource.RLIMIT_NOFILE, MAX_DESCRIPTORS),
        (resource.RLIMIT_CORE, 0),
    ):
        resource.setrlimit(kind, (value, value))
    if os.path.exists("/dev/mqueue"):  # where a plain `open` makes a queue
        resource.setrlimit(resource.RLIMIT_MSGQUEUE, (0, 0))


def _filter_system_calls(instructions: bytes) -> None:
    program = _Program(len(instructions) // _INSTRUCTION_BYTES, instructions)
    if _libc.prctl(_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, ctypes.byref(program), 0, 0):
        raise OSError(ctypes.get_errno(), "seccomp refused the kernel profile")


def _obey(channel: Channel[Any], notebook: Notebook) -> None:
    while True:
        order, fds = channel.receive_order()
        if isinstance(order, Run):
            error = notebook.run(order)
            channel.send(Ran(order.ticket, error, notebook.connection.mend()))
        elif isinstance(order, Survey):
            channel.send(holdings.survey())
        elif isinstance(order, Connect):
            notebook.connection.replace(*fds)
            with suppress(ChildProcessError):  # a step that had children is followed by this order
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
        else:
            with notebook.copying():
                channel.fork(fds[0])
