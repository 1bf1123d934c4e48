"""The process that preloads the environment. It is the app server or, for reuse, forks them."""

import gc
import io
import os
import resource
import socket
import sys
import traceback
from contextlib import suppress

import msgspec

from sandbox_runtime import identity, messages
from sandbox_runtime.app_server import interrupt, sqlite_world
from sandbox_runtime.app_server.environment import Environment
from sandbox_runtime.app_server.router import Router
from sandbox_runtime.app_server.server import AppServer
from sandbox_runtime.channel import Channel
from sandbox_runtime.protocol import frames, layout

_DATABASE = f"{layout.DATA}/{layout.DATABASE_FILE}"


class _Log(io.TextIOBase):
    """A full log must not make an app's `print` raise, which would change what the app does."""

    def write(self, text: str) -> int:
        with suppress(OSError):
            os.write(2, text.encode(errors="backslashreplace"))
        return len(text)


class _Preloaded:
    def __init__(self) -> None:
        built = os.path.exists(_DATABASE)
        self._environment = Environment(layout.ENVIRONMENT, _bytecode() if built else None)
        if built:
            self._world = sqlite_world.SqliteWorld(self._environment, _DATABASE)
        self._exports: dict[str, bytes] = {}

    def warm_up(self) -> None:
        """Works out once the types that each fork would otherwise work out on first use."""
        for api in self._environment.apis.values():
            api.parameters  # noqa: B018 - cached
        for table in self._environment.tables.values():
            table.columns  # noqa: B018

    def obey(self, order: messages.ToApp, fds: list[int]) -> messages.FromApp:
        match order:
            case frames.Build(data_seed):
                catalog = self._environment.catalog()
                self._exports = {
                    layout.DATABASE_FILE: sqlite_world.generate(self._environment, data_seed),
                    layout.BYTECODE_FILE: self._environment.bytecode(),
                }
                return frames.Built(catalog)
            case messages.Export(name):
                with open(fds[0], "wb") as pipe:
                    pipe.write(self._exports.pop(name))
                return frames.Done()
            case frames.Start(task, seed):
                self._world.start(task, seed)
                self._server = AppServer(Router(self._environment.apis), self._world)
                return frames.Started(self._world.instruction, self._world.now)
        return self._server.obey(order, fds)


def serve(end: socket.socket, uids: identity.Uids) -> None:
    resource.setrlimit(resource.RLIMIT_FSIZE, (layout.MAX_LOG_BYTES, layout.MAX_LOG_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    readers = [os.stat(mount).st_gid for mount in (layout.ENVIRONMENT, layout.DATA)]
    identity.become(real=uids.app, effective=uids.app, groups=[layout.APP_GID, *readers])
    os.umask(0o077)
    sys.stdout = sys.stderr = _Log()
    interrupt.listen()
    channel: Channel[messages.ToApp | messages.Fork] = Channel(
        end, msgspec.json.Decoder(messages.ToApp | messages.Fork)
    )
    preloaded: _Preloaded | frames.Fault
    try:
        preloaded = _Preloaded()
    except BaseException as error:
        preloaded = _fault("environment", error)
    gc.freeze()
    while True:
        order, fds = channel.receive_order()
        if isinstance(order, messages.Fork):
            if isinstance(preloaded, _Preloaded):
                preloaded.warm_up()
            with suppress(ChildProcessError):
                os.waitpid(-1, os.WNOHANG)  # the last episode's
            channel.fork(fds[0], orphan=False)
            continue
        try:
            reply = preloaded if isinstance(preloaded, frames.Fault) else preloaded.obey(order, fds)
        except BaseException as error:
            grading = isinstance(order, frames.Evaluate | frames.GetDiff)
            reply = _fault("grader" if grading else "environment", error)
        channel.send(reply)


def _bytecode() -> bytes:
    with open(f"{layout.DATA}/{layout.BYTECODE_FILE}", "rb") as file:
        return file.read()


def _fault(cause: frames.FaultCause, error: BaseException) -> frames.Fault:
    """Names the last line of the environment's own code that the error passed through."""
    traceback.print_exception(error)
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError):
        places.append((error.filename or "", error.lineno))
    message = f"{type(error).__name__}: {error}"[:2000]
    for file, line in reversed(places):
        if file.startswith(layout.ENVIRONMENT):
            file_name = os.path.relpath(file, layout.ENVIRONMENT)
            return frames.Fault(cause, f"{file_name}, line {line}: {message}")
    return frames.Fault(cause, message)
