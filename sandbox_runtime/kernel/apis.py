"""`apis` and `requester`: the agent's two ways to call the apps. They know no API themselves."""

import _thread
import socket
from collections.abc import Callable
from functools import partialmethod
from typing import Any

import msgspec

from sandbox_runtime.channel import READ_BYTES
from sandbox_runtime.protocol.frames import MAX_FRAME_BYTES
from sandbox_runtime.protocol.lines import LineBuffer
from sandbox_runtime.protocol.records import CallError


class ApiError(Exception):
    """An API refused a call, and nothing changed."""

    __module__ = "__main__"

    def __init__(self, message: str, code: str = "", status: int = 0) -> None:
        super().__init__(message)
        self.message, self.code, self.status = message, code, status


class _Answer(msgspec.Struct):
    result: Any = None
    error: CallError | None = None
    now: float | None = None


_decode_answer = msgspec.json.Decoder(_Answer).decode
_encode = msgspec.json.Encoder().encode


class Door:
    """The socket to the app server. One that was used is replaced after the step."""

    _socket: socket.socket

    def __init__(self, set_clock: Callable[[float], None]) -> None:
        self._set_clock = set_clock

    def open(self, fd: int) -> None:
        if hasattr(self, "_socket"):
            self._socket.detach()  # its number may be another file's by now
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, fd)
        self._lines = LineBuffer(MAX_FRAME_BYTES)
        self._turn = _thread.allocate_lock()  # `threading` would cost every container memory
        self._calls = 0

    def call(self, action: str, arguments: tuple[Any, ...], parameters: dict[str, Any]) -> Any:
        try:
            request = _encode((action, arguments, parameters))
        except (TypeError, ValueError, RecursionError) as error:
            message = f"Arguments must be plain JSON values: {error}"
            raise ApiError(message, "invalid_arguments", 422) from None
        with self._turn:
            self._calls += 1
            answer = self._exchange(b"%d " % self._calls, request)
        if answer.error:
            raise ApiError(answer.error.message, answer.error.code, answer.error.status)
        if answer.now is not None:
            self._set_clock(answer.now)
        return answer.result

    def _exchange(self, label: bytes, request: bytes) -> _Answer:
        if self._calls == 1:  # an earlier step may have changed it
            self._socket.setblocking(True)
        self._socket.sendall(b"\n%b%b\n" % (label, request))
        while data := self._socket.recv(READ_BYTES):
            for line in self._lines.feed(data):
                if line.startswith(label):  # else it answers a call that was interrupted
                    return _decode_answer(line[len(label) :])
        raise ApiError("This step can make no more API calls.", "limit", 429)


class Api:
    def __init__(self, door: Door, name: str) -> None:
        self._door, self._name = door, name

    def __call__(self, /, *arguments: Any, **parameters: Any) -> Any:
        return self._door.call(self._name, arguments, parameters)

    def __repr__(self) -> str:
        return f"<API {self._name}: see apis.api_docs.show_api({self._name!r})>"


class App:
    def __init__(self, door: Door, name: str) -> None:
        self._door, self._name = door, name

    def __getitem__(self, api: str) -> Api:
        return Api(self._door, f"{self._name}.{api}")

    def __getattr__(self, api: str) -> Any:
        return _remember(self, api)

    def __dir__(self) -> list[str]:
        apis = self._door.call("api_docs.list_apis", (self._name,), {})
        return [api["name"].partition(".")[2] for api in apis]

    def __repr__(self) -> str:
        return f"<app {self._name}: see apis.api_docs.list_apis({self._name!r})>"


class Apps:
    def __init__(self, door: Door) -> None:
        self._door = door

    def __getitem__(self, app: str) -> App:
        return App(self._door, app)

    def __getattr__(self, app: str) -> Any:
        return _remember(self, app)

    def __dir__(self) -> list[str]:
        return [app["name"] for app in self._door.call("api_docs.list_apps", (), {})]

    def __repr__(self) -> str:
        return "<apis: see apis.api_docs.list_apps()>"


def _remember(parent: App | Apps, name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    child = vars(parent)[name] = parent[name]
    return child


class Requester:
    """The same APIs in REST form: `requester.get("/desk/tickets/TCK-100")`."""

    def __init__(self, door: Door) -> None:
        self._door = door

    def request(
        self,
        method: str,
        path: str,
        /,
        data: dict[str, Any] | None = None,
        *,
        params: dict[str, Any] | None = None,
        json: dict[str, Any] | None = None,
    ) -> Any:
        parameters = {**(params or {}), **(data or {}), **(json or {})}
        return self._door.call(f"{method.upper()} {path}", (), parameters)

    get = partialmethod(request, "GET")
    post = partialmethod(request, "POST")
    put = partialmethod(request, "PUT")
    patch = partialmethod(request, "PATCH")
    delete = partialmethod(request, "DELETE")
