"""The public API for writing an environment. See docs/authoring.md."""

from sandbox_runtime.authoring.apps import App
from sandbox_runtime.authoring.context import Context
from sandbox_runtime.authoring.database import Database, Query
from sandbox_runtime.authoring.errors import (
    Conflict,
    Forbidden,
    Invalid,
    NotFound,
    Refusal,
    Unauthorized,
)
from sandbox_runtime.authoring.tables import Incidental, Indexed, Row
from sandbox_runtime.authoring.tasks import Outcome, Task, scenario

__all__ = [
    "App",
    "Conflict",
    "Context",
    "Database",
    "Forbidden",
    "Incidental",
    "Indexed",
    "Invalid",
    "NotFound",
    "Outcome",
    "Query",
    "Refusal",
    "Row",
    "Task",
    "Unauthorized",
    "scenario",
]
