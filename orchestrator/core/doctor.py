"""Says what this machine has, and which limits it really enforces."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from orchestrator.core.blueprints import Blueprints
from orchestrator.core.claims import Claims
from orchestrator.core.faults import SandboxFault
from orchestrator.core.sandbox import Sandbox
from orchestrator.engines.discovery import Engines
from orchestrator.engines.engine import Mount
from orchestrator.errors import EngineUnavailable, ImageUnavailable
from orchestrator.home import Home
from orchestrator.models import Finding
from sandbox_runtime.protocol import frames, layout
from sandbox_runtime.protocol.records import MEGABYTE, Limits

LOW_DISK_MB = 500


def examine(
    home: Home, engines: Engines, blueprints: Blueprints, claims: Claims, sample: Path
) -> Iterator[Finding]:
    free_mb = shutil.disk_usage(home.path).free // MEGABYTE
    roomy = free_mb > LOW_DISK_MB
    fix = "" if roomy else "Free some space, or move ORCHESTRATOR_HOME."
    yield Finding("home", roomy, f"{home.path}, {free_mb} MB free", fix)
    stage = "engine"
    try:
        engine = engines.default
        yield Finding(stage, True, f"{engine.kind} {engine.version} at {engine.url}")
        stage = "image"
        yield Finding(stage, True, blueprints.image())
        stage = "container"
        sandbox = Sandbox(engine, claims.new())
        try:
            yield from sandbox.launch(
                blueprints.spec(Limits(), [Mount(sample, layout.ENVIRONMENT)])
            )
            stage = "kernel"
            sandbox.wire.ask(frames.Prepare(Limits(), None), frames.Done, 60)
            yield Finding(stage, True, "its own uid, resource limits and seccomp")
        except SandboxFault as fault:
            raise SandboxFault(fault.cause, f"{fault}\n{sandbox.with_logs(fault).logs}") from None
        finally:
            sandbox.destroy()
    except (EngineUnavailable, ImageUnavailable, SandboxFault) as error:
        yield Finding(stage, False, "not working", str(error))
