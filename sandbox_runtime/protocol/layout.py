"""Where things are inside a container. The image gives these folders their modes."""

from sandbox_runtime.protocol.records import MEGABYTE, Limits

# Only root and the app server's group can enter /srv/trusted; only root can enter /srv/private.
ENVIRONMENT = "/srv/trusted/environment"
DATA = "/srv/trusted/data"
OUTPUTS = "/srv/private/outputs"
APP_GID = 1001
# The files are closed to others too, because gVisor lets any uid reopen a descriptor in /proc.
# Their group is that of the controller's user.
FILE_MODE, FOLDER_MODE = 0o640, 0o750

SCRATCH = "/tmp"  # noqa: S108 - a private tmpfs
AGENT_WRITABLE = (SCRATCH, "/dev/shm", "/dev/mqueue")  # noqa: S108
SHARED_MEMORY_BYTES = 8 * MEGABYTE

DATABASE_FILE = "data.sqlite"
BYTECODE_FILE = "bytecode.marshal"
VERDICT_FILE = "verdict.json"
HISTORY_FILE = "history.jsonl"
PRESSURE_FILE = "low-memory"
SURVIVED_FILE = "survived-a-kill"
LOG_FILE = "runtime.log"

MAX_DATA_BYTES = 2048 * MEGABYTE
MAX_LOG_BYTES = MEGABYTE

MAX_KERNEL_COPIES = 16
TRUSTED_BYTES = 256 * MEGABYTE


def container_bytes(limits: Limits) -> int:
    """The agent's memory and files count twice: once live, and once in paused copies."""
    return 2 * (limits.memory_mb + limits.scratch_mb) * MEGABYTE + TRUSTED_BYTES


# cgroup v2 has these in one folder; v1 has each in the folder of its controller.
CGROUP_FILES = (
    "memory.max",
    "pids.max",
    "cpu.max",
    "memory/memory.limit_in_bytes",
    "pids/pids.max",
    "cpu/cpu.cfs_quota_us",
    "cpu/cpu.cfs_period_us",
)
