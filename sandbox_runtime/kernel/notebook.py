"""Runs the agent's code one cell after another in a namespace that persists."""

import ast
import builtins
import io
import linecache
import os
import random
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import Any

from sandbox_runtime.kernel import clock, failures, guards, holdings
from sandbox_runtime.kernel.apis import ApiError, Apps, Door, Requester
from sandbox_runtime.kernel.connection import Connection
from sandbox_runtime.messages import Run
from sandbox_runtime.protocol import layout
from sandbox_runtime.protocol.records import StepError


class Notebook:
    def __init__(self, imports: list[str] | None) -> None:
        self._set_clock = clock.stop()
        self._door = Door(self._set_clock)
        self.connection = Connection(self._door)
        self._cells = 0
        self._offsets: dict[int, int] | None = None
        self._output = _unbuffered_output()
        # A real module, so that pickle and dataclasses find the agent's classes.
        module = sys.modules["__main__"] = ModuleType("__main__")
        self._namespace = vars(module)
        self._namespace.update(
            __builtins__=builtins if imports is None else guards.builtins_allowing(imports),
            apis=Apps(self._door),
            requester=Requester(self._door),
            ApiError=ApiError,
        )
        sys.path.append(layout.SCRATCH)
        guards.refuse_system()

    def run(self, order: Run) -> StepError | None:
        if not self._cells:
            _seed(order.seed)
        self._cells += 1
        self._resume()
        self._set_clock(order.now)
        if self._output.closed:
            self._output = _unbuffered_output()
        sys.stdout = sys.stderr = self._output
        pid = os.getpid()
        with self.connection.keeping_room():
            error = self._execute(order.code)
        if os.getpid() != pid:
            os._exit(0)  # a child that the cell forked and let run off its end
        if (threading := sys.modules.get("threading")) and threading.active_count() > 1:
            os.write(1, b"[Threads end with the step that started them.]\n")
        signal.setitimer(signal.ITIMER_REAL, 0)
        return error

    @contextmanager
    def copying(self) -> Iterator[None]:
        """Keeps what `fork` loses: Python reseeds `random`, and copies share file offsets."""
        if self._offsets is None:
            self._offsets = {}
            for fd in holdings.descriptors():
                with suppress(OSError):
                    self._offsets[fd] = os.lseek(fd, 0, os.SEEK_CUR)
        state = random.getstate()
        yield
        random.setstate(state)

    def _resume(self) -> None:
        for fd, offset in (self._offsets or {}).items():
            with suppress(OSError):
                os.lseek(fd, offset, os.SEEK_SET)
        self._offsets = None

    def _execute(self, code: str) -> StepError | None:
        name = f"{failures.CELL_PREFIX}{self._cells}>"
        linecache.cache[name] = (len(code), None, io.StringIO(code, None).readlines(), name)
        try:
            cell = ast.parse(code, name)
            last = cell.body[-1] if cell.body else None
            echo = None
            if isinstance(last, ast.Expr):
                cell.body.pop()
                echo = compile(ast.Expression(last.value), name, "eval")
            exec(compile(cell, name, "exec"), self._namespace)  # noqa: S102 - the product
            if echo and (value := eval(echo, self._namespace)) is not None:  # noqa: S307
                print(repr(value))
        except BaseException as error:
            return failures.describe(error)
        return None


def _unbuffered_output() -> io.TextIOWrapper:
    """Nothing waits in a buffer, so a killed step keeps all that it printed."""
    raw = io.FileIO(1, "w", closefd=False)
    return io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True)


def _seed(seed: int) -> None:
    """Makes `random`, `secrets` and `uuid4` repeat in a replay."""
    random.seed(seed)
    os.urandom = vars(random)["_urandom"] = random.Random(f"urandom:{seed}").randbytes
    seed_generator = random.Random.seed

    def seed_repeatably(generator: random.Random, a: Any = None, version: int = 2) -> None:
        seed_generator(generator, os.urandom(32) if a is None else a, version)

    random.Random.seed = seed_repeatably  # type: ignore[method-assign, assignment]
