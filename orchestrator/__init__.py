"""Runs untrusted agents against simulated apps, one container an episode."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from orchestrator.errors import OrchestratorError
    from orchestrator.models import BatchStep, Result, Step
    from orchestrator.sdk.asynchronous import AsyncEpisode, AsyncOrchestrator
    from orchestrator.sdk.episode import Episode
    from orchestrator.sdk.orchestrator import Orchestrator

__all__ = [
    "AsyncEpisode",
    "AsyncOrchestrator",
    "BatchStep",
    "Episode",
    "Orchestrator",
    "OrchestratorError",
    "Result",
    "Step",
]
_HOMES = {
    "AsyncEpisode": "sdk.asynchronous",
    "AsyncOrchestrator": "sdk.asynchronous",
    "BatchStep": "models",
    "Episode": "sdk.episode",
    "Orchestrator": "sdk.orchestrator",
    "OrchestratorError": "errors",
    "Result": "models",
    "Step": "models",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that the command line starts quickly.
    if name not in _HOMES:
        raise AttributeError(f"module 'orchestrator' has no attribute {name!r}")
    return getattr(import_module(f"orchestrator.{_HOMES[name]}"), name)
