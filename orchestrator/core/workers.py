"""Work done off the caller's thread."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


class Workers(ThreadPoolExecutor):
    def run(self, job: Callable[..., T], *arguments: Any) -> Future[T]:
        """Does the job here if no thread can, as when the interpreter is closing."""
        future: Future[T] = Future()
        once = threading.Lock()  # `submit` can raise with the job already in its queue

        def work() -> None:
            if once.acquire(blocking=False):
                try:
                    future.set_result(job(*arguments))
                except BaseException as error:
                    future.set_exception(error)

        try:
            self.submit(work)
        except RuntimeError:
            work()
        return future
