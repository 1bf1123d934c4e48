"""OpenAPI documents: the server's, from its operations, and an app's, from its API docs."""

import inspect
import re
from functools import cache
from importlib.metadata import version
from typing import Any

import msgspec

from orchestrator import models
from orchestrator import operations as ops
from sandbox_runtime.protocol.records import AppDoc

Schema = dict[str, Any]
_PROBLEM: Schema = {
    "description": "An error, as RFC 9457 describes it.",
    "content": {
        "application/problem+json": {
            "schema": {
                "type": "object",
                "required": ["type", "title", "status", "detail"],
                "properties": {
                    "type": {"type": "string"},
                    "title": {"type": "string"},
                    "status": {"type": "integer"},
                    "detail": {"type": "string"},
                },
            }
        }
    },
}
_KEY: Schema = {
    "name": "Idempotency-Key",
    "in": "header",
    "schema": {"type": "string", "pattern": ops.KEY_PATTERN},
}


def success_status(kind: type[ops.Operation[Any]]) -> int:
    return 201 if kind in (ops.Start, ops.Fork) else 200


@cache
def for_server() -> Schema:
    paths: dict[str, Schema] = {}
    components: Schema = {}

    def schema_of(hint: Any) -> Schema:
        template = "#/components/schemas/{name}"
        [schema], found = msgspec.json.schema_components([hint], ref_template=template)
        components.update(found)
        return schema

    for kind in ops.every_operation():
        method, _, path = kind.route.partition(" ")
        schema_of(kind)
        request, answer = components.pop(kind.__name__), schema_of(kind.returns())
        if kind in (ops.Show, ops.Submit):
            answer = {"anyOf": [answer, schema_of(models.AgentView)]}
        operation = _operation(method, path, request, {str(success_status(kind)): _answer(answer)})
        operation |= {"operationId": kind.__name__, "summary": inspect.getdoc(kind)}
        paths.setdefault(path, {})[method.lower()] = operation

    trace_path = "/v1/episodes/{episode}/trace"
    episode = {
        "properties": {"episode": {"type": "string", "minLength": 1}},
        "required": ["episode"],
    }
    lines = {"description": "The trace, as JSON Lines.", "content": {"application/jsonl": {}}}
    paths[trace_path] = {"get": _operation("GET", trace_path, episode, {"200": lines})}
    paths["/health"] = {"get": {"security": [], "responses": {"200": _answer({"type": "object"})}}}
    return _document("sandbox-orchestrator", paths, components)


def for_app(app: AppDoc, server: str) -> Schema:
    paths: dict[str, Schema] = {}
    for api in app.apis:
        operation = _operation(api.method, api.path, api.parameters, {"200": _answer(api.response)})
        operation |= {"operationId": api.name.replace(".", "__"), "summary": api.description}
        paths.setdefault(api.path, {})[api.method.lower()] = operation
    return _document(app.name, paths, {}) | {"servers": [{"url": server}]}


def _operation(method: str, path: str, request: Schema, responses: Schema) -> Schema:
    """Spreads the fields of a request over the path, and the query or the body."""
    in_path = re.findall(r"{(\w+)}", path)
    fields, required = request.get("properties", {}), request.get("required", [])
    rest = {name: schema for name, schema in fields.items() if name not in in_path}
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": fields[name]} for name in in_path
    ]
    operation: Schema = {"parameters": parameters, "responses": responses | {"default": _PROBLEM}}
    if method in ("GET", "DELETE"):
        parameters += [
            {"name": name, "in": "query", "required": name in required, "schema": _not_null(schema)}
            for name, schema in rest.items()
        ]
    else:
        needed = [name for name in required if name in rest]
        body = {
            "type": "object",
            "properties": rest,
            "required": needed,
            "additionalProperties": False,
        }
        parameters.append(_KEY)
        operation["requestBody"] = {
            "required": bool(needed),
            "content": {"application/json": {"schema": body}},
        }
    return operation


def _not_null(schema: Schema) -> Schema:
    """A query has no null. An optional parameter is left out instead."""
    options = [option for option in schema.get("anyOf", [schema]) if option.get("type") != "null"]
    return options[0] if len(options) == 1 else {"anyOf": options}


def _answer(schema: Schema) -> Schema:
    return {"description": "Success.", "content": {"application/json": {"schema": schema}}}


def _document(title: str, paths: Schema, schemas: Schema) -> Schema:
    return {
        "openapi": "3.1.0",
        "info": {"title": title, "version": version("sandbox-orchestrator")},
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{"key": []}],
    }
