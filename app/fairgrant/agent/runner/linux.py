"""System calls that the standard library lacks, and the process tree as /proc shows it."""

import ctypes
import errno
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal as signal
else:
    # The public module only wraps this one in enums, which would be a third of a runner's start.
    import _signal as signal

_libc = ctypes.CDLL(None, use_errno=True)
_PR_SET_CHILD_SUBREAPER = 36
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2
_SYS_CLONE3 = 435
_CLONE_INTO_CGROUP = 1 << 33
_CloneArguments = ctypes.c_uint64 * 11
_LISTS_CHILDREN = os.path.exists(f"/proc/self/task/{os.getpid()}/children")
_strangers: dict[int, int] = {}


def become_subreaper() -> None:
    """Adopt orphaned descendants, so that neither setsid nor a double fork hides a process."""
    _checked(_libc.prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0))))


def child_exits() -> int:
    """A descriptor that is readable once a child has exited. SIGCHLD must be blocked."""
    mask = ctypes.create_string_buffer(128)
    _libc.sigaddset(mask, signal.SIGCHLD)
    return _checked(_libc.signalfd(-1, mask, os.O_CLOEXEC | os.O_NONBLOCK))


def exchange(first: str, second: str) -> None:
    """Swap two paths in one step."""
    if not hasattr(_libc, "renameat2"):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    _checked(_libc.renameat2(_AT_FDCWD, os.fsencode(first), _AT_FDCWD, os.fsencode(second), _RENAME_EXCHANGE))


def fork_into(cgroup: int) -> int:
    """Fork a child that begins in a cgroup. Only for a process with one thread, whose child soon execs."""
    arguments = _CloneArguments(_CLONE_INTO_CGROUP, 0, 0, 0, signal.SIGCHLD, 0, 0, 0, 0, 0, cgroup)
    pid: int = _libc.syscall(ctypes.c_long(_SYS_CLONE3), arguments, ctypes.c_size_t(ctypes.sizeof(arguments)))
    if pid < 0 and ctypes.get_errno() in (errno.ENOSYS, errno.E2BIG, errno.EPERM):
        raise NotImplementedError  # before Linux 5.7, or under a container's filter
    return _checked(pid)


def descendants(spared: frozenset[int] = frozenset()) -> list[int]:
    """Every process below this one, parents first, but for the spared and those below them."""
    by_parent = None if _LISTS_CHILDREN else _children_by_parent()
    found = [os.getpid()]
    for pid in found:
        children = _children(pid) if by_parent is None else by_parent.get(pid, [])
        found += [child for child in children if child not in spared]
    return found[1:]


def send(pids: list[int], number: int) -> None:
    for pid in pids:
        try:
            os.kill(pid, number)
        except (ProcessLookupError, PermissionError):
            continue


def memory_used(pids: list[int], *, exactly_above: int) -> int:
    """Bytes that the kernel cannot drop, so not those of mapped files.

    Dividing shared pages among their holders is slow, and is skipped while the plain sum is small.
    """
    resident = {pid: _sizes(pid, "status", b"RssAnon:", b"RssShmem:") for pid in pids}
    if len(pids) == 1 or sum(resident.values()) <= exactly_above:
        return sum(resident.values())
    return sum(
        _sizes(pid, "smaps_rollup", b"Pss_Anon:", b"Pss_Shmem:")
        or _sizes(pid, "smaps_rollup", b"Pss:")  # before Linux 5.3
        or _sizes(pid, "status", b"RssAnon:", b"RssShmem:")  # not ours to inspect, or gone by now
        for pid in pids
    )


def own_peak_memory() -> int:
    return _sizes(os.getpid(), "status", b"VmHWM:")


def _checked(value: int) -> int:
    if value < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return value


def read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def _sizes(pid: int, file: str, *fields: bytes) -> int:
    lines = read(f"/proc/{pid}/{file}").splitlines()
    return 1024 * sum(int(line.split()[1]) for line in lines if line.startswith(fields))


def _children(pid: int) -> list[int]:
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    return [int(child) for each in threads for child in read(f"/proc/{pid}/task/{each}/children").split()]


def _children_by_parent() -> dict[int, list[int]]:
    """For kernels that do not list children. A stranger never becomes a descendant, so it is read once."""
    with os.scandir("/proc") as entries:
        # A reused id has a new inode.
        inodes = {int(entry.name): entry.inode() for entry in entries if entry.name.isdigit()}
    strangers = [pid for pid, inode in inodes.items() if _strangers.get(pid) == inode]
    by_parent: dict[int, list[int]] = {}
    for pid in inodes.keys() - {*strangers, os.getpid()}:
        if fields := read(f"/proc/{pid}/stat").rpartition(b")")[2].split():
            by_parent.setdefault(int(fields[1]), []).append(pid)
    strangers += by_parent.pop(0, [])
    for pid in strangers:
        strangers += by_parent.pop(pid, [])
    _strangers.clear()
    _strangers.update((pid, inodes[pid]) for pid in strangers)
    return by_parent
