"""The container's entry point: forks the two templates, then becomes the supervisor.

Imports come late on purpose. Each process loads only its own code, and all three load at once.
"""

import gc
import os
import signal
import socket
import sys
from collections.abc import Callable

from sandbox_runtime import channel, identity  # noqa: F401 - loaded once, shared by all three
from sandbox_runtime.protocol import layout


def _fork_template(serve: Callable[[socket.socket], None]) -> tuple[int, socket.socket]:
    ours, theirs = socket.socketpair()
    if pid := os.fork():
        theirs.close()
        return pid, ours
    try:
        # A new session has no controlling terminal, which on Podman is the attach stream.
        os.setsid()
        null = os.open(os.devnull, os.O_RDWR)
        os.dup2(null, 0)
        os.dup2(2, 1)
        ours.close()
        os.closerange(3, theirs.fileno())
        os.closerange(theirs.fileno() + 1, null + 1)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        serve(theirs)
    except EOFError:
        pass
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        os._exit(1)


def main() -> None:
    # Pid 1 ignores signals that it has no handler for, and a stopping engine would wait.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(128 + signal.SIGTERM))
    uids = identity.allot()
    os.umask(0o777 & ~layout.FOLDER_MODE)
    os.setegid(os.stat(layout.OUTPUTS).st_gid)
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
    log = os.open(f"{layout.OUTPUTS}/{layout.LOG_FILE}", flags, layout.FILE_MODE)
    os.dup2(log, 2)
    os.close(log)

    def kernels(end: socket.socket) -> None:
        from sandbox_runtime.kernel import template

        template.serve(end, uids)

    def app_servers(end: socket.socket) -> None:
        from sandbox_runtime.app_server import template

        template.serve(end, uids)

    gc.freeze()
    kernel_template = _fork_template(kernels)
    app_template = _fork_template(app_servers)

    from sandbox_runtime.supervisor.supervisor import Supervisor

    os._exit(Supervisor(uids, kernel_template, app_template).serve())


main()
