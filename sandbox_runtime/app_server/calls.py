"""Makes API calls and logs them, for the kernel's socket, for `act` and for replays."""

import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw

from sandbox_runtime.app_server.interrupt import Interrupted
from sandbox_runtime.app_server.router import Malformed, Router, UnknownAction
from sandbox_runtime.app_server.world import World
from sandbox_runtime.authoring import Refusal
from sandbox_runtime.authoring.apps import Api
from sandbox_runtime.channel import READ_BYTES
from sandbox_runtime.messages import Serve, Served
from sandbox_runtime.protocol.lines import LineBuffer
from sandbox_runtime.protocol.records import (
    MAX_ARGUMENT_BYTES,
    MAX_ARGUMENT_DEPTH,
    MEGABYTE,
    Call,
    CallError,
    is_too_deep,
)

MAX_STEP_CALL_BYTES = 8 * MEGABYTE
MAX_ERROR_CHARACTERS = 2_000
INTERRUPTED = CallError("interrupted", 504, "The call ran out of time or memory.")
_BROKEN = CallError("internal_error", 500, "The app failed on this call, and changed nothing.")
_DIFFERS = CallError("diverged", 409, "This call differs from the one that was recorded.")
_NOT_REPEATABLE = (INTERRUPTED.code, UnknownAction.code, Malformed.code)

_encode = msgspec.json.Encoder().encode
_decode_request = msgspec.json.Decoder(tuple[str, list[Any], dict[str, Any]]).decode

Perform = Callable[[Api, dict[str, Any]], Call]


class Calls:
    def __init__(self, router: Router, world: World) -> None:
        self._router = router
        self._world = world
        self.succeeded: list[str] = []

    def act(self, action: str, parameters: Raw) -> Call:
        return self._answer(_encode((action, (), parameters)), self._perform)

    def serve(self, fd: int, order: Serve) -> Served:
        """Blocks freely: the supervisor shuts the socket down when the step ends."""
        served = Served([])
        perform = self._perform if order.recorded is None else _playback(order.recorded, served)
        size = 0
        with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, fd) as door, suppress(OSError):
            for label, request in _requests(door):
                if len(served.calls) >= order.max_calls:
                    served.exhausted = f"{order.max_calls} API calls"
                elif size > MAX_STEP_CALL_BYTES:
                    served.exhausted = f"{MAX_STEP_CALL_BYTES // MEGABYTE} MB of API calls"
                if served.exhausted:
                    break
                call = self._answer(request, perform)
                served.calls.append(call)
                line = b"%b %b\n" % (label, _encode(call))
                size += len(line)
                door.sendall(line)
        return served

    def repeat(self, calls: list[Call], *, reads: bool) -> str | None:
        """Makes recorded calls again, and describes the first that comes out differently."""
        difference = None
        for number, recorded in enumerate(calls, 1):
            if recorded.error and recorded.error.code in _NOT_REPEATABLE:
                continue
            if reads or recorded.now is not None:
                # Not parsed again: with its parameters named, a call can be over the size limit.
                parameters = msgspec.json.decode(recorded.parameters)
                again = self._bound(recorded.action, [], parameters, self._perform)
                if not difference and _plain(again) != _plain(recorded):
                    difference = f"API call {number} ({recorded.action}) gave another result."
            elif not recorded.error:
                self.succeeded.append(recorded.action)
        return difference

    def _answer(self, request: bytes, perform: Perform) -> Call:
        try:
            action, arguments, parameters = _parse(request)
        except Malformed as refusal:
            return Call("", Raw(b"{}"), error=_refused(refusal))
        return self._bound(action, arguments, parameters, perform)

    def _bound(self, action: str, arguments: list[Any], parameters: Any, perform: Perform) -> Call:
        try:
            api, parameters = self._router.bind(action, arguments, parameters)
        except Refusal as refusal:
            return Call(action[:200], Raw(_encode(parameters)), error=_refused(refusal))
        return perform(api, parameters)

    def _perform(self, api: Api, parameters: dict[str, Any]) -> Call:
        call = Call(api.name, Raw(_encode(parameters)))
        try:
            result, changed = self._world.call(api.name, self._router.validate(api, parameters))
        except Refusal as refusal:
            call.error = _refused(refusal)
        except Interrupted:
            call.error = INTERRUPTED
        except BaseException as error:
            # The traceback shows environment code, so only the owner's log gets it.
            sys.excepthook(type(error), error, error.__traceback__)
            call.error = _BROKEN
        else:
            call.result = Raw(result)
            call.now = self._world.now if changed else None
            self.succeeded.append(api.name)
        return call


def _playback(recorded: list[Call], served: Served) -> Perform:
    def perform(api: Api, parameters: dict[str, Any]) -> Call:
        number = len(served.calls)
        if number < len(recorded):
            call = recorded[number]
            if (call.action, msgspec.json.decode(call.parameters)) == (api.name, parameters):
                return call
        served.difference = served.difference or f"The code made another API call {number + 1}."
        return Call(api.name, Raw(_encode(parameters)), error=_DIFFERS)

    return perform


def _requests(door: socket.socket) -> Iterator[tuple[bytes, bytes]]:
    lines = LineBuffer(MAX_ARGUMENT_BYTES + 32)
    while data := door.recv(READ_BYTES):
        for line in lines.feed(data):
            label, _, request = line.partition(b" ")
            if label.isdigit() and len(label) < 20:
                yield label, request


def _parse(request: bytes) -> tuple[str, list[Any], dict[str, Any]]:
    if len(request) > MAX_ARGUMENT_BYTES:
        raise Malformed(f"The arguments are over {MAX_ARGUMENT_BYTES // MEGABYTE} MB. Send less.")
    try:
        parsed = _decode_request(request)
        if not is_too_deep(request, list(parsed[1:])):
            return parsed
    except RecursionError:
        pass
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Malformed(f"The request cannot be read: {error}.") from None
    raise Malformed(f"The arguments are nested over {MAX_ARGUMENT_DEPTH} levels deep.")


def _refused(refusal: Refusal) -> CallError:
    return CallError(refusal.code, refusal.status, str(refusal)[:MAX_ERROR_CHARACTERS])


def _plain(call: Call) -> Any:
    return msgspec.json.decode(call.result), call.error, call.now
