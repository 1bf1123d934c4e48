"""Compares the limits that were asked of an engine with those that are in force."""

from contextlib import suppress
from pathlib import Path

from orchestrator.engines.engine import ContainerSpec
from orchestrator.models import Finding
from sandbox_runtime.protocol import layout
from sandbox_runtime.protocol.frames import Confinement
from sandbox_runtime.protocol.records import MEGABYTE

KILL_SETGID_SETUID = 0b1110_0000
_CGROUP_FIX = (
    "The engine ignores this limit. Rootless engines need cgroup v2 with the cpu, memory and pids "
    "controllers delegated to your user; otherwise use an engine that runs as root."
)
_OPTION_FIX = "The engine ignores this option. Look for a default that overrides it, or upgrade."


def findings(spec: ContainerSpec, seen: Confinement) -> list[Finding]:
    cgroup = seen.cgroup
    memory = _number(cgroup.get("memory.max") or cgroup.get("memory/memory.limit_in_bytes"))
    pids = _number(cgroup.get("pids.max") or cgroup.get("pids/pids.max"))
    quota, _, period = cgroup.get("cpu.max", "").partition(" ")
    cpus = _number(quota or cgroup.get("cpu/cpu.cfs_quota_us"))
    cpus /= min(_number(period or cgroup.get("cpu/cpu.cfs_period_us")), 1e6)
    interfaces = [name for name in seen.interfaces if name != "lo"]
    writable = [path for path in seen.writable if path not in layout.AGENT_WRITABLE]
    extra_capabilities = seen.capabilities & ~KILL_SETGID_SETUID

    def limit(name: str, found: float, most: float, unit: str, fix: str = _CGROUP_FIX) -> Finding:
        ok = 0 < found <= most * 1.001
        return Finding(
            name, ok, f"{found:g}{unit}" if found < 1e9 else "no limit", "" if ok else fix
        )

    def option(name: str, problem: object, if_ok: str, if_not: str) -> Finding:
        return Finding(
            name, not problem, if_not if problem else if_ok, _OPTION_FIX if problem else ""
        )

    return [
        limit("memory limit", memory / MEGABYTE, spec.memory_bytes / MEGABYTE, " MB"),
        limit("process limit", pids, spec.pids, ""),
        limit("CPU limit", cpus, spec.cpus, ""),
        limit(
            "scratch limit",
            seen.scratch_bytes / MEGABYTE,
            spec.scratch_bytes / MEGABYTE,
            " MB",
            _OPTION_FIX,
        ),
        option("network", interfaces, "none", f"has {', '.join(interfaces)[:200]}"),
        option("root", writable, "read-only", f"can write {', '.join(writable)[:200]}"),
        option(
            "capabilities",
            extra_capabilities,
            "KILL, SETGID, SETUID",
            f"mask {seen.capabilities:#x}",
        ),
        option("new privileges", not seen.no_new_privileges, "barred", "allowed"),
    ]


def cgroup_on_host(pid: int) -> dict[str, str]:
    """For a runtime such as gVisor, which shows a container no cgroup of its own."""
    found = {}
    with suppress(OSError):
        for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            for name in layout.CGROUP_FILES:
                controller, _, file = name.rpartition("/")
                if controller in controllers.split(","):
                    with suppress(OSError):
                        text = Path(f"/sys/fs/cgroup/{controller}{path}/{file}").read_text()
                        found[name] = text.strip()
    return found


def _number(text: str | None) -> float:
    return int(text) if text and text.isdecimal() and len(text) < 30 and int(text) else float("inf")
