"""The SDK for asyncio. Each method is the synchronous one, run in a thread."""

import asyncio
import sys
from collections.abc import Callable, Coroutine, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from orchestrator.sdk.episode import Episode, Identity
from orchestrator.sdk.orchestrator import Orchestrator

P = ParamSpec("P")
R = TypeVar("R")

# A thread only waits on a socket. With a cap, slow steps would hold up `cancel`.
_threads = ThreadPoolExecutor(sys.maxsize, "orchestrator-async")


def _threaded(
    method: Callable[Concatenate[Any, P], R],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, R]]:
    @wraps(method)
    async def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await asyncio.wrap_future(_threads.submit(method, self.sync, *args, **kwargs))

    return call


async def _started(start: Callable[[], list[Episode]]) -> "list[AsyncEpisode]":
    """If the task is cancelled meanwhile, so are the episodes, which nobody else could reach."""

    def abandon(done: Future[list[Episode]]) -> None:
        for episode in () if done.cancelled() or done.exception() else done.result():
            _threads.submit(episode.cancel)

    starting = _threads.submit(start)
    try:
        return [AsyncEpisode(episode) for episode in await asyncio.wrap_future(starting)]
    except asyncio.CancelledError:
        starting.add_done_callback(abandon)
        raise


def _forking(
    method: Callable[Concatenate[Episode, P], list[Episode]],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, "list[AsyncEpisode]"]]:
    @wraps(method)
    async def fork(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> "list[AsyncEpisode]":
        return await _started(partial(method, self.sync, *args, **kwargs))

    return fork


class AsyncEpisode(Identity):
    def __init__(self, episode: Episode) -> None:
        super().__init__(episode.as_opened)
        self.sync = episode

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: Any) -> None:
        await asyncio.shield(_threaded(Episode.__exit__)(self, *exception))

    execute = _threaded(Episode.execute)
    act = _threaded(Episode.act)
    call = _threaded(Episode.call)
    checkpoint = _threaded(Episode.checkpoint)
    restore = _threaded(Episode.restore)
    fork = _forking(Episode.fork)
    diff = _threaded(Episode.diff)
    evaluate = _threaded(Episode.evaluate)
    submit = _threaded(Episode.submit)
    cancel = _threaded(Episode.cancel)
    heartbeat = _threaded(Episode.heartbeat)
    info = _threaded(Episode.info)
    status = _threaded(Episode.status)
    apps = _threaded(Episode.apps)
    solution = _threaded(Episode.solution)
    trace = _threaded(Episode.trace)
    replay = _threaded(Episode.replay)
    export = _threaded(Episode.export)


class Starting(Coroutine[Any, Any, AsyncEpisode]):
    """An episode on its way: `await` it, make it a task, or use it in `async with`."""

    def __init__(self, start: Callable[[], Episode]) -> None:
        async def first() -> AsyncEpisode:
            return (await _started(lambda: [start()]))[0]

        self._coroutine = first()

    def send(self, value: Any) -> Any:
        return self._coroutine.send(value)

    def throw(self, *exception: Any) -> Any:
        return self._coroutine.throw(*exception)

    def close(self) -> None:
        self._coroutine.close()

    def __await__(self) -> Generator[Any, None, AsyncEpisode]:
        return self._coroutine.__await__()

    async def __aenter__(self) -> AsyncEpisode:
        self._episode = await self
        return self._episode

    async def __aexit__(self, *exception: Any) -> None:
        await self._episode.__aexit__(*exception)


def _starting(
    method: Callable[Concatenate[Orchestrator, P], Episode],
) -> Callable[Concatenate[Any, P], Starting]:
    @wraps(method)
    def start(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> Starting:
        return Starting(partial(method, self.sync, *args, **kwargs))

    return start


class AsyncOrchestrator:
    def __init__(self, url: str | None = None, api_key: str | None = None, **settings: Any) -> None:
        self.sync = Orchestrator(url, api_key, **settings)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.shield(self.close())

    async def episode(self, episode_id: str) -> AsyncEpisode:
        return AsyncEpisode(await _threaded(Orchestrator.episode)(self, episode_id))

    start = _starting(Orchestrator.start)
    episodes = _threaded(Orchestrator.episodes)
    environments = _threaded(Orchestrator.environments)
    environment = _threaded(Orchestrator.environment)
    batch = _threaded(Orchestrator.batch)
    replay = _threaded(Orchestrator.replay)
    close = _threaded(Orchestrator.close)
