"""The entry point of the SDK."""

import atexit
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

from msgspec.structs import asdict

from orchestrator import operations as ops
from orchestrator import user_files
from orchestrator.errors import OrchestratorError
from orchestrator.home import API_KEY_FILE
from orchestrator.models import (
    Action,
    BatchStep,
    EnvironmentDetail,
    EnvironmentInfo,
    EpisodeInfo,
    Replayed,
    Status,
    Step,
)
from orchestrator.sdk.episode import Episode
from orchestrator.sdk.session import Session
from orchestrator.settings import Settings


def connect(settings: Settings) -> ops.Service:
    """Imports only the side that is needed: each takes a tenth of a second or more."""
    if settings.url:
        from orchestrator.sdk.remote import Remote

        return Remote(settings.url, settings.api_key, settings.home / API_KEY_FILE)
    from orchestrator.core.controller import Controller

    return Controller(settings)


class Orchestrator:
    """A controller in this process or, with `url`, behind a server. Safe to share among threads.

    Closing it cancels the episodes that it started, unless they were started with `detach`.
    """

    def __init__(self, url: str | None = None, api_key: str | None = None, **settings: Any) -> None:
        self._session = Session(connect(Settings.load(url=url, api_key=api_key, **settings)))
        self._pid = os.getpid()
        atexit.register(self._close_at_exit)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(
        self,
        environment: str | Path,
        task: str,
        seed: int = 0,
        *,
        data_seed: int = 0,
        limits: dict[str, float] | None = None,
        reuse: bool = False,
        detach: bool = False,
        idempotency_key: str | None = None,
    ) -> Episode:
        """Starts an episode. With `reuse`, its container serves others before and after it."""
        info = self._session.do(
            ops.Start,
            idempotency_key,
            environment=str(environment) if isinstance(environment, Path) else environment,
            task=task,
            seed=seed,
            data_seed=data_seed,
            limits=limits or {},
            reuse=reuse,
        )
        if not detach:
            self._session.attached.add(info.id)
        return Episode(self._session, info)

    def episode(self, episode_id: str) -> Episode:
        return Episode(self._session, self._session.do(ops.Show, episode=episode_id))

    def episodes(
        self, *, status: Status | None = None, limit: int = 50, before: str | None = None
    ) -> list[EpisodeInfo]:
        """Newest first. For the next page, give the last id as `before`."""
        return self._session.do(ops.ListEpisodes, status=status, limit=limit, before=before)

    def environments(self) -> list[EnvironmentInfo]:
        return self._session.do(ops.ListEnvironments)

    def environment(self, name: str | Path) -> EnvironmentDetail:
        return self._session.do(ops.ShowEnvironment, name=str(name))

    def batch(
        self, steps: Iterable[BatchStep], *, idempotency_key: str | None = None
    ) -> list[Step | Action | OrchestratorError]:
        """Steps many episodes at once. A step that is refused has its error in its place."""
        items = [asdict(step) if isinstance(step, BatchStep) else step for step in steps]
        return [
            answer.step or answer.action or OrchestratorError.from_problem(answer.problem or {})
            for answer in self._session.do(ops.Batch, idempotency_key, steps=items)
        ]

    def replay(self, trace: str | Path | list[dict[str, Any]]) -> Replayed:
        """Runs a trace again, and compares. It may be a list, a file or an exported folder."""
        if isinstance(trace, list):
            text = b"\n".join(map(ops.to_json, trace)).decode()
        else:
            text = user_files.read_trace(Path(trace))
        return self._session.do(ops.ReplayTrace, trace=text)

    def close(self) -> None:
        atexit.unregister(self._close_at_exit)
        if not self._session.closed:
            self._session.close()

    def _close_at_exit(self) -> None:
        if os.getpid() == self._pid:  # a forked child must not end its parent's episodes
            self.close()
