"""The container's entry point: forks the two templates, then becomes the supervisor.

All three processes' code is imported first. An import after a fork writes to reference counts
all over the shared heap, which costs each process two megabytes.
"""

import gc
import os
import signal
import socket
import sys
from collections.abc import Callable

from sandbox_runtime import identity
from sandbox_runtime.app_server import template as app_template
from sandbox_runtime.kernel import template as kernel_template
from sandbox_runtime.protocol import layout
from sandbox_runtime.supervisor.processes import Child
from sandbox_runtime.supervisor.supervisor import Supervisor


def _fork_template(
    kind: str, serve: Callable[[socket.socket, identity.Uids], None], uids: identity.Uids
) -> Child:
    ours, theirs = socket.socketpair()
    if pid := os.fork():
        theirs.close()
        return Child(kind, ours, pid)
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
        serve(theirs, uids)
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

    gc.freeze()
    apps = _fork_template("app", app_template.serve, uids)
    kernels = _fork_template("kernel", kernel_template.serve, uids)
    os._exit(Supervisor(uids, kernels, apps).serve())


main()
