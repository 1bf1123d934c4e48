"""Apps and their APIs. An API's schema, validation, docs and route derive from its function."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar, get_type_hints, overload

import msgspec

from sandbox_runtime.authoring.tables import R, Table

F = TypeVar("F", bound=Callable[..., Any])
METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")


def describe(function: Callable[..., Any]) -> str:
    return "\n".join(map(str.strip, (function.__doc__ or "").strip().splitlines()))


class Api:
    """Types are worked out on first use, so an app with hundreds of APIs still loads at once."""

    def __init__(self, app: str, function: Callable[..., Any], route: str | None) -> None:
        self.function = function
        self.name = f"{app}.{function.__name__}"
        self.method, _, path = (route or f"POST /{function.__name__}").partition(" ")
        if self.method not in METHODS or not path.startswith("/"):
            raise ValueError(f"The route of {self.name} must look like 'GET /things/{{id}}'.")
        self.path = f"/{app}{path}"

    @property
    def description(self) -> str:
        return describe(self.function)

    @cached_property
    def hints(self) -> dict[str, Any]:
        return get_type_hints(self.function, include_extras=True)

    @cached_property
    def parameters(self) -> type[msgspec.Struct]:
        # Read from the code object, because importing `inspect` would slow every start.
        function = self.function
        while hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        code, last_defaults = function.__code__, function.__defaults__ or ()
        positional = code.co_varnames[: code.co_argcount]
        defaults = dict(zip(positional[::-1], last_defaults[::-1], strict=False))
        defaults |= function.__kwdefaults__ or {}
        fields: list[Any] = []
        for name in code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]:
            if name not in self.hints:
                raise TypeError(f"Parameter {name!r} of {self.name} needs a type annotation.")
            fields.append((name, self.hints[name], defaults.get(name, msgspec.NODEFAULT)))
        return msgspec.defstruct(
            self.function.__name__, fields, kw_only=True, forbid_unknown_fields=True
        )


class App:
    def __init__(self, name: str, description: str) -> None:
        if not name.isidentifier() or name.startswith("_"):
            raise ValueError(f"App name {name!r} must work as `apis.<name>`.")
        self.name = name
        self.description = description
        self.apis: dict[str, Api] = {}
        self.tables: list[Table[Any]] = []

    def table(self, row_type: type[R]) -> type[R]:
        """Stores this row type in a table of the app."""
        self.tables.append(Table(self.name, row_type))
        return row_type

    @overload
    def api(self, route: str, /) -> Callable[[F], F]: ...
    @overload
    def api(self, function: F, /) -> F: ...
    def api(self, target: Any, /) -> Any:
        """Offers a function to agents: at the given route, or else at `POST /<its name>`."""
        if isinstance(target, str):
            return lambda function: self._offer(function, target)
        return self._offer(target, None)

    def _offer(self, function: F, route: str | None) -> F:
        api = Api(self.name, function, route)
        if self.apis.setdefault(api.name, api) is not api:
            raise ValueError(f"{api.name} is defined twice.")
        return function
