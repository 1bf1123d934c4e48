"""Turns an exception in agent code into an error that a model can act on."""

import errno
import socket
import traceback

from sandbox_runtime.protocol.records import StepError

CELL_PREFIX = "<cell "
MAX_MESSAGE_CHARACTERS = 8_000
SANDBOX_RULE = (
    "This sandbox has no network and runs no other programs. Use `apis` to reach the apps; "
    "`apis.api_docs.list_apps()` shows them."
)
_EXHAUSTED = {
    errno.EAGAIN: "processes",
    errno.EMFILE: "open files",
    errno.ENOSPC: "scratch space",
    errno.EFBIG: "scratch space",
}
# Made in advance: there may be no memory left to make it with.
_OUT_OF_MEMORY = StepError("memory", "The step used more memory than the episode's limit.")


def describe(error: BaseException) -> StepError:
    number = error.errno if isinstance(error, OSError) else None
    if isinstance(error, MemoryError) or number == errno.ENOMEM:
        return _OUT_OF_MEMORY
    if isinstance(error, SystemError) and error.args == ("error return without exception set",):
        return _OUT_OF_MEMORY  # how Python 3.11 reports that it has no room for another frame
    if number in _EXHAUSTED:
        return StepError("limit", f"The step reached the limit on {_EXHAUSTED[number]}.")
    if isinstance(error, RuntimeError) and error.args == ("can't start new thread",):
        return StepError("limit", "The step reached the limit on threads.")

    report = traceback.TracebackException.from_exception(error)
    _keep_agent_lines(report)
    message = "".join(report.format()).rstrip()
    if len(message) > MAX_MESSAGE_CHARACTERS:
        half = MAX_MESSAGE_CHARACTERS // 2
        message = f"{message[:half]}\n[...]\n{message[-half:]}"
    if _was_denied(error) or _was_denied(error.__context__):
        message += f"\n{SANDBOX_RULE}"
    elif isinstance(error, EOFError) and "reading a line" in message:
        message += "\nNobody can type into this sandbox, so `input()` does not work."
    return StepError("exception", message.encode(errors="backslashreplace").decode())


def _was_denied(error: BaseException | None) -> bool:
    return isinstance(error, socket.gaierror) or (
        isinstance(error, PermissionError) and error.errno == errno.EPERM
    )


def _keep_agent_lines(report: traceback.TracebackException) -> None:
    pending = [report]
    while pending:
        report = pending.pop()
        report.stack[:] = [line for line in report.stack if line.filename.startswith(CELL_PREFIX)]
        pending += filter(None, (report.__cause__, report.__context__, *(report.exceptions or ())))
