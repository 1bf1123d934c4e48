"""Work done off the caller's thread."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


class Workers(ThreadPoolExecutor):
    def run(self, job: Callable[..., T], *arguments: Any) -> Future[T]:
        """Once the executor or the interpreter is closing, does the job here: clean-up must run."""
        try:
            return self.submit(job, *arguments)
        except RuntimeError:
            future: Future[T] = Future()
            try:
                future.set_result(job(*arguments))
            except Exception as error:
                future.set_exception(error)
            return future
