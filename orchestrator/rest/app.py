"""Translates HTTP into operations and back."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from orchestrator import operations as ops
from orchestrator.core.controller import Controller
from orchestrator.errors import (
    InvalidInput,
    MalformedJson,
    NotFound,
    OrchestratorError,
    TooLarge,
    WrongMethod,
)
from orchestrator.rest import openapi
from orchestrator.rest.access import Caller, identify
from sandbox_runtime.protocol.names import unknown
from sandbox_runtime.protocol.records import MEGABYTE

T = TypeVar("T")
# A thread only waits on a socket. There are enough that slow steps do not hold up `cancel`.
MAX_THREADS = 8192
TRACE_CHUNK_LINES = 64
APP_METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE"]
_encode = msgspec.json.Encoder().encode


class Api:
    def __init__(self, controller: Controller, api_key: str) -> None:
        self._controller, self._api_key = controller, api_key
        self._threads = ThreadPoolExecutor(MAX_THREADS, "orchestrator-rest")

    def application(self) -> Starlette:
        by_path: dict[str, dict[str, type[ops.Operation[Any]]]] = {}
        # Routes are tried in order, and steps are nearly all of the traffic.
        for kind in sorted(
            ops.every_operation(), key=lambda kind: kind not in (ops.Execute, ops.Act)
        ):
            method, _, path = kind.route.partition(" ")
            by_path.setdefault(path, {})[method] = kind
        episode = "/v1/episodes/{episode}"
        routes = [
            *(
                Route(path, self._endpoint(kinds), methods=list(kinds))
                for path, kinds in by_path.items()
            ),
            Route(f"{episode}/trace", self._trace),
            Route(f"{episode}/apps/{{app}}/openapi.json", self._app_schema),
            Route(f"{episode}/apps/{{app}}/{{path:path}}", self._app_call, methods=APP_METHODS),
            Route("/health", _health),
            Route("/openapi.json", _schema),
        ]
        handled = (OrchestratorError, HTTPException, ClientDisconnect, Exception)
        app = Starlette(routes=routes, exception_handlers=dict.fromkeys(handled, _problem))
        app.router.redirect_slashes = False
        return app

    def _endpoint(
        self, kinds: dict[str, type[ops.Operation[Any]]]
    ) -> Callable[[Request], Awaitable[Response]]:
        async def endpoint(request: Request) -> Response:
            kind = kinds[request.method.replace("HEAD", "GET")]
            caller = self._admit(request, for_agents=kind.for_agents)
            posted = request.method == "POST"
            fields = await _body(request, kind.max_body_bytes) if posted else _query(request)
            if twice := fields.keys() & request.path_params.keys():
                raise InvalidInput(f"Field {min(twice)!r} belongs in the path alone.")
            operation = ops.parse(kind, fields | request.path_params, from_text=not posted)
            answer = await self._perform(request, caller, operation)
            return _json(answer, openapi.success_status(kind))

        return endpoint

    async def _trace(self, request: Request) -> Response:
        self._admit(request, for_agents=False)
        lines = await self._in_thread(self._controller.trace, request.path_params["episode"])

        def chunks() -> Iterator[bytes]:
            while some := list(itertools.islice(lines, TRACE_CHUNK_LINES)):
                yield b"\n".join([*some, b""])

        return StreamingResponse(chunks(), media_type="application/jsonl")

    async def _app_schema(self, request: Request) -> Response:
        caller, episode = self._admit(request, for_agents=True), request.path_params["episode"]
        apps = {
            app.name: app for app in await self._perform(request, caller, ops.ListApps(episode))
        }
        if (name := request.path_params["app"]) not in apps:
            raise NotFound(unknown("app", name, apps))
        return _json(openapi.for_app(apps[name], f"/v1/episodes/{quote(episode)}/apps"))

    async def _app_call(self, request: Request) -> Response:
        caller = self._admit(request, for_agents=True)
        # As it was sent, so that an escaped slash in a parameter stays in its segment.
        path = request.scope["raw_path"].decode("latin-1").split("/apps", 1)[-1]
        query = request.scope["query_string"].decode("latin-1")
        fields = {
            "episode": request.path_params["episode"],
            "action": f"{request.method} {path}{query and '?'}{query}",
            "parameters": await _body(request, ops.Act.max_body_bytes),
        }
        return _json((await self._perform(request, caller, ops.parse(ops.Act, fields))).result)

    def _admit(self, request: Request, *, for_agents: bool) -> Caller:
        caller = identify(request, self._controller, self._api_key)
        caller.allow(request.path_params.get("episode"), for_agents=for_agents)
        return caller

    def _perform(
        self, request: Request, caller: Caller, operation: ops.Operation[Any]
    ) -> Awaitable[Any]:
        key, controller = caller.own_key(request.headers.get("idempotency-key")), self._controller
        return self._in_thread(lambda: caller.view(controller, controller.perform(operation, key)))

    def _in_thread(self, function: Callable[..., T], *arguments: Any) -> Awaitable[T]:
        return asyncio.get_running_loop().run_in_executor(self._threads, function, *arguments)


async def _health(request: Request) -> Response:
    return _json({"status": "ok"})


async def _schema(request: Request) -> Response:
    return _json(openapi.for_server())


def _query(request: Request) -> dict[str, Any]:
    query = request.query_params
    for name in query:
        if len(query.getlist(name)) > 1 or query[name].lower() == "null":
            raise InvalidInput(f"Give {name[:100]!r} one value, or leave it out.")
    return dict(query)


async def _body(request: Request, max_bytes: int) -> dict[str, Any]:
    too_large = TooLarge(f"The body is over {max_bytes // MEGABYTE} MB.")
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > max_bytes:
            raise too_large
    try:
        fields = msgspec.json.decode(body or b"{}")
    except (msgspec.DecodeError, UnicodeError) as error:
        raise MalformedJson(f"The body is not JSON: {error}.") from None
    except RecursionError:
        raise MalformedJson("The body is nested too deeply.") from None
    if not isinstance(fields, dict):
        raise InvalidInput("The body must be a JSON object.")
    return fields


def _json(value: object, status: int = 200) -> Response:
    return Response(_encode(value), status, media_type="application/json")


async def _problem(request: Request, error: Exception) -> Response:
    headers: dict[str, str] = {}
    if isinstance(error, HTTPException):
        headers.update(error.headers or {})
        message = f"{error.detail}: {request.method} {request.url.path[:200]}. See /openapi.json."
        error = (
            WrongMethod(message) if error.status_code == WrongMethod.status else NotFound(message)
        )
    elif not isinstance(error, OrchestratorError):
        error = OrchestratorError("The server failed. Its log has the cause.")
    if "retry_after" in error.details:
        headers["Retry-After"] = str(error.details["retry_after"])
    if error.status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    return Response(_encode(error.to_problem()), error.status, headers, "application/problem+json")
