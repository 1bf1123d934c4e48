"""Runs the REST API until it is told to stop."""

import logging
import signal
import socket
import threading
from collections.abc import Callable
from types import FrameType

import uvicorn

from orchestrator.core.controller import Controller
from orchestrator.errors import InvalidInput, OrchestratorError
from orchestrator.rest.app import Api
from orchestrator.settings import Settings

GC_SECONDS = 60
DRAIN_SECONDS = 10
KEEP_ALIVE_SECONDS = 75
log = logging.getLogger(__name__)


class _Server(uvicorn.Server):
    """Ctrl-C ends the episodes. SIGTERM, as in a restart, leaves them for the next server."""

    controller: Controller

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self.should_exit = True
        if sig == signal.SIGINT:
            self.interrupted = True
            threading.Thread(target=self.controller.cancel_owned).start()

    interrupted = False


def serve(settings: Settings, host: str, port: int, announce: Callable[[str], None]) -> None:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise InvalidInput(f"Cannot listen on {host} port {port}: {error.strerror}.") from None
    controller, stopping = Controller(settings, serving=True), threading.Event()
    app = Api(controller, settings.api_key or controller.home.api_key()).application()
    config = uvicorn.Config(
        app,
        lifespan="off",
        access_log=False,
        log_level="warning",
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=DRAIN_SECONDS,
    )
    server = _Server(config)
    server.controller = controller
    collector = threading.Thread(target=_collect, args=(controller, stopping), daemon=True)
    collector.start()
    try:
        shown = f"[{host}]" if ":" in host else host
        announce(f"http://{shown}:{listener.getsockname()[1]}")
        server.run([listener])
    finally:
        stopping.set()
        collector.join()
        if server.interrupted:
            controller.cancel_owned()
        controller.close()


def _collect(controller: Controller, stopping: threading.Event) -> None:
    while not stopping.is_set():
        try:
            controller.janitor.collect()
        except OrchestratorError as error:
            log.warning("Leftovers were not collected: %s", error)
        stopping.wait(GC_SECONDS)
