"""What the server refuses or cuts. docs/guides/limits.md lists these for users."""

MIB = 1 << 20

BODY_BYTES = 64 * MIB
TASKS_PER_JOB = 10_000_000
ITEMS_PER_JOB = 1_000_000
GANG_MEMBERS = 4_096
STAGES_PER_JOB = 1_000
# Linux refuses to pass a longer argument or variable to a program.
ARGUMENT_BYTES = 128 * 1024 - 1
COMMAND_BYTES = MIB
SCRIPT_BYTES = MIB
RETRIES = 1_000
RESOURCE_KINDS = 32
NAMES_IN_A_LIST = 10_000
QUEUES = 10_000
QUEUE_DEPTH = 16
PAGE_ITEMS = 1_000
WAIT_SECONDS = 60
LONGEST_SECONDS = 3650 * 86_400

# A longer stream keeps its head and its tail, with a line between them that says how much was cut.
LOG_HEAD_BYTES = 100 * 1024 * MIB
LOG_TAIL_BYTES = MIB
LOG_BYTES = LOG_HEAD_BYTES + LOG_TAIL_BYTES + 1024
LOG_INLINE_BYTES = 8 * 1024
LOG_PUSH_BYTES = 4 * MIB

# A shipped folder, and each output that comes back.
FOLDER_ENTRIES = 100_000
FOLDER_BYTES = 32 * 1024 * MIB
FOLDER_DEPTH = 64
# A shipped folder with earlier stages' outputs laid over it, or an archive of a job's outputs.
WORKSPACE_ENTRIES = 250_000
IGNORE_FILE_BYTES = MIB
BATCH_BYTES = 8 * MIB
BATCH_PIECES = 4_096


def leaving_seconds(lifetime: float) -> float:
    """How long before the end of its lifetime an agent stops its tasks."""
    return min(max(lifetime, 0) / 10, 60)
