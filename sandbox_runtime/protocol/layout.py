"""Where things are inside a container. The image gives these folders their modes."""

from sandbox_runtime.protocol.records import MEGABYTE

# Only root and the app server's group can enter /srv/trusted; only root can enter /srv/private.
ENVIRONMENT = "/srv/trusted/environment"
DATA = "/srv/trusted/data"
OUTPUTS = "/srv/private/outputs"
APP_GID = 1001
KERNEL_GID = 1002

SCRATCH = "/tmp"  # noqa: S108 - a private tmpfs
AGENT_WRITABLE = (SCRATCH, "/dev/shm", "/dev/mqueue")  # noqa: S108
SHARED_MEMORY_BYTES = 8 * MEGABYTE

DATABASE_FILE = "data.sqlite"
BYTECODE_FILE = "bytecode.marshal"
VERDICT_FILE = "verdict.json"
HISTORY_FILE = "history.jsonl"
LOG_FILE = "runtime.log"

MAX_DATA_BYTES = 2048 * MEGABYTE
MAX_LOG_BYTES = MEGABYTE

MAX_KERNEL_COPIES = 16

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
