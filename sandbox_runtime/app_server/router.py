"""Finds the API that a request means, and validates its arguments."""

import re
from contextlib import suppress
from functools import cached_property
from typing import Any

import msgspec

from sandbox_runtime.app_server.docs import describe
from sandbox_runtime.authoring import Invalid, Refusal
from sandbox_runtime.authoring.apps import Api
from sandbox_runtime.protocol.names import unknown


class UnknownAction(Refusal):
    code = "unknown_action"
    status = 404


class Malformed(Refusal):
    """The request could not be turned into named parameters."""

    code = "malformed_request"
    status = 422


class Router:
    def __init__(self, apis: dict[str, Api]) -> None:
        self._apis = apis

    def bind(
        self, action: str, arguments: list[Any], parameters: dict[str, Any]
    ) -> tuple[Api, dict[str, Any]]:
        """`action` is `app.api`, an `api` that only one app has, or `METHOD /path?query`."""
        api = self._apis.get(action)
        if api is None and " " in action:
            return self._bind_route(action, parameters)
        api = api or self._by_short_name(action)
        if not arguments:
            return api, parameters
        names = api.parameters.__struct_fields__
        if len(arguments) > len(names):
            raise Malformed(f"Too many arguments. {_usage(api)}")
        return api, _merged(dict(zip(names, arguments, strict=False)), parameters)

    def validate(self, api: Api, parameters: dict[str, Any]) -> dict[str, Any]:
        try:
            return msgspec.structs.asdict(msgspec.convert(parameters, api.parameters))
        except msgspec.ValidationError as error:
            raise Invalid(_explain(api, parameters, str(error))) from None

    def _by_short_name(self, action: str) -> Api:
        matches = [name for name in self._apis if name.partition(".")[2] == action]
        if len(matches) > 1:
            raise UnknownAction(f"Several apps have {action!r}. Use one of: {', '.join(matches)}.")
        if not matches:
            raise UnknownAction(unknown("action", action, self._apis))
        return self._apis[matches[0]]

    @cached_property
    def _routes(self) -> dict[tuple[str, int], list[tuple[list[str], Api]]]:
        routes: dict[tuple[str, int], list[tuple[list[str], Api]]] = {}
        # A fixed segment wins over a parameter: /tickets/search before /tickets/{ticket_id}.
        for api in sorted(self._apis.values(), key=lambda api: api.path.count("{")):
            segments = api.path.strip("/").split("/")
            routes.setdefault((api.method, len(segments)), []).append((segments, api))
        return routes

    def _bind_route(self, action: str, body: dict[str, Any]) -> tuple[Api, dict[str, Any]]:
        from urllib.parse import parse_qs, unquote  # slow to import, and seldom needed

        method, _, url = action.partition(" ")
        path, _, query = url.partition("?")
        given = [unquote(segment) for segment in path.strip("/").split("/")]
        for segments, api in self._routes.get((method, len(given)), ()):
            pairs = list(zip(segments, given, strict=True))
            if all(segment == text or segment.startswith("{") for segment, text in pairs):
                in_path = {name[1:-1]: [text] for name, text in pairs if name.startswith("{")}
                texts = _merged(in_path, parse_qs(query, keep_blank_values=True))
                typed = {name: _from_url(api.hints.get(name, str), texts[name]) for name in texts}
                return api, _merged(typed, body)
        routes = (f"{api.method} {api.path}" for api in self._apis.values())
        raise UnknownAction(unknown("route", f"{method} {path}", routes))


def _merged(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    if twice := first.keys() & second.keys():
        raise Malformed(f"Parameter {min(twice)[:100]!r} was given twice.")
    return first | second


def _from_url(hint: Any, texts: list[str]) -> Any:
    """A URL carries only text. What does not convert is left for validation to name."""
    candidates = [texts[0], texts] if len(texts) == 1 else [texts]
    for candidate in candidates:
        with suppress(msgspec.ValidationError):
            value = msgspec.to_builtins(msgspec.convert(candidate, hint, strict=False))
            # The log is JSON, which has no NaN or infinity.
            if (logged := msgspec.json.decode(msgspec.json.encode(value))) == _listed(value):
                return logged
    return candidates[0]


def _listed(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value


def _usage(api: Api) -> str:
    fields = msgspec.structs.fields(api.parameters)
    shown = (field.name if field.required else f"{field.name}=..." for field in fields)
    return f"Usage: {api.name}({', '.join(shown)})."


def _explain(api: Api, parameters: dict[str, Any], problem: str) -> str:
    fields = {field.name: field for field in msgspec.structs.fields(api.parameters)}
    if extra := [name for name in parameters if name not in fields]:
        return f"{unknown('parameter', extra[0], fields)} {_usage(api)}"
    if missing := [name for name in fields if fields[name].required and name not in parameters]:
        return f"Missing parameter {missing[0]!r}. {_usage(api)}"
    what, _, where = problem.rpartition(" - at `$.")
    place = where.rstrip("`")
    name = re.split(r"[.\[]", place)[0]
    if name not in fields:
        return f"{problem[:300]}. {_usage(api)}"
    schema = msgspec.json.encode(describe(api).parameters["properties"][name]).decode()
    return f"Parameter {place!r}: {what[:300]}. It must fit {schema}."
