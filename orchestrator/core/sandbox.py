"""One container, from its creation to its removal."""

import logging
from dataclasses import replace

import msgspec

from orchestrator.core import enforcement
from orchestrator.core.claims import Claim
from orchestrator.core.faults import SandboxFault, StreamEnded
from orchestrator.core.wire import Wire
from orchestrator.engines.engine import ContainerSpec, Engine, EngineRefused, Mount, container_name
from orchestrator.errors import EngineUnavailable
from orchestrator.models import Finding
from sandbox_runtime.protocol import frames, layout

START_SECONDS = 120
log = logging.getLogger(__name__)


class Sandbox:
    def __init__(self, engine: Engine, claim: Claim, container: str | None = None) -> None:
        self.engine = engine
        self.claim = claim
        self.container = container or container_name(claim.name)
        self._wire: Wire | None = None

    @property
    def wire(self) -> Wire:
        if not self._wire:
            raise StreamEnded
        return self._wire

    def launch(self, spec: ContainerSpec) -> list[Finding]:
        """Starts the container, and reports which of its limits are in force."""
        outputs = Mount(self.claim.outputs.folder, layout.OUTPUTS, writable=True)
        spec = replace(spec, name=self.claim.name, mounts=[*spec.mounts, outputs])
        try:
            self.container = self.engine.create(spec)
            self._wire = Wire(self.engine.attach(self.container), epoch=1)
            self.engine.start(self.container)
        except EngineRefused as error:
            raise SandboxFault("engine", f"The container did not start. {error}") from None
        seen = self._wire.hello(START_SECONDS).confinement
        if not seen.cgroup and (state := self.engine.state(self.container)):
            seen = msgspec.structs.replace(seen, cgroup=enforcement.cgroup_on_host(state.pid))
        return enforcement.findings(spec, seen)

    def reattach(self, epoch: int, timeout: float) -> frames.Welcome:
        self.detach()
        try:
            self._wire = Wire(self.engine.attach(self.container), epoch)
        except EngineRefused:
            raise StreamEnded from None
        return self._wire.hello(timeout)

    def cause_of_death(self) -> SandboxFault | None:
        """`None` while the container runs."""
        state = self.engine.state(self.container)
        if state is None:
            return SandboxFault("container", "The container was removed.")
        if state.running:
            return None
        if state.exit_code == frames.EXIT_OVERWHELMED:
            return SandboxFault("overwhelmed", "The agent's work brought the app server down.")
        outputs = self.claim.outputs
        flagged = state.out_of_memory and not outputs.has(layout.SURVIVED_FILE)
        if flagged or outputs.has(layout.PRESSURE_FILE):
            return SandboxFault("overwhelmed", "The container was killed for lack of memory.")
        return SandboxFault("container", f"The container ended with status {state.exit_code}.")

    def with_logs(self, fault: SandboxFault) -> SandboxFault:
        noise = self._wire.noise.decode(errors="replace") if self._wire else ""
        fault.logs = self.claim.outputs.logs() or noise
        return fault

    def hang_up(self) -> bool:
        """Wakes a thread that waits for a reply. Returns whether there was a stream."""
        if wire := self._wire:
            wire.attachment.hang_up()
        return wire is not None

    def has_hung_up(self) -> bool:
        return not (wire := self._wire) or wire.attachment.has_ended()

    def detach(self) -> None:
        wire, self._wire = self._wire, None
        if wire:
            wire.attachment.close()

    def release(self) -> None:
        """Leaves the container running, for another owner."""
        self.detach()
        self.claim.release()

    def destroy(self) -> None:
        self.detach()
        try:
            self.engine.remove(self.container)
        except EngineUnavailable as error:
            log.info("Container %s is left for gc: %s", self.container, error)
        finally:
            self.claim.discard()
