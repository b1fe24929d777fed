"""An attempt's private folder, and the renames that publish what it holds.

Only the attempt that the server has chosen is published, but its runner may be lost at any point. The task's
next attempt then runs `publish` for it, perhaps while the first still does. So every rename here may already
have happened, as it also may on NFS, where a repeated request reports ENOENT. Whether the output is in
place is judged by its *receipt*, which a rename does not change.
"""

from __future__ import annotations

import errno
import os
import shutil
import stat
from contextlib import suppress

from fairgrant.agent.runner import linux, wire

_UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP)


class InTheWay(Exception):
    """Publishing would destroy something. The message says what, and the remedy."""


def private_folder(output: wire.Output) -> str:
    return f"{output['prefix']}{output['attempt']}"


def private_path(output: wire.Output) -> str:
    """What {output} stands for. It has the final name, because programs choose formats by suffix."""
    return os.path.join(private_folder(output), os.path.basename(output["final"]))


def receipt_of(path: str) -> str | None:
    try:
        status = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return f"{status.st_ino}-{status.st_mtime_ns}"


def publish(output: wire.Output, attempt: int, receipt: str) -> bool:
    """Put that attempt's files in place, the named output last. False if they are gone. Raises InTheWay."""
    final, private = output["final"], f"{output['prefix']}{attempt}"
    parent, name = os.path.split(final)
    chosen, replaced = f"{private}.chosen", f"{private}.replaced"
    _revalidate(parent)
    # From here on it is out of the reach of `discard`.
    with suppress(FileNotFoundError):
        os.rename(private, chosen)
    if receipt_of(final) != receipt and receipt_of(f"{chosen}/{name}") == receipt:
        with suppress(FileNotFoundError):
            for each, target in _targets(output, chosen).items():
                _put(f"{chosen}/{each}", target, f"{replaced}/{each}", swap=each == name)
    _revalidate(parent)
    if receipt_of(final) != receipt:
        return False
    _sync(parent)
    remove(chosen)
    remove(replaced)
    return True


def _targets(output: wire.Output, folder: str) -> dict[str, str]:
    """Where each thing in the private folder goes, once nothing has been found in the way."""
    final = output["final"]
    parent, name = os.path.split(final)
    may_replace = output["overwrite"] or any(it["receipt"] == receipt_of(final) for it in output["earlier"])
    targets = {}
    for each in [*sorted(set(os.listdir(folder)) - {name}), name]:
        target = os.path.join(parent, each)
        # A.bam.bai belongs to A.bam, and replaces its earlier self. An existing log.txt may be anyone's.
        if not (may_replace or each.startswith(name.partition(".")[0] or name)) and os.path.lexists(target):
            target = f"{final}.{each}"
        if os.path.isdir(target) and os.listdir(target):
            _check_replaceable(target, output["inputs"], may_replace)
        targets[each] = target
    return targets


def _check_replaceable(folder: str, inputs: list[str], may_replace: bool) -> None:
    real = os.path.realpath(folder)
    for path in inputs:
        if os.path.exists(path) and os.path.commonpath([real, os.path.realpath(path)]) == real:
            raise InTheWay(f"{folder!r:.250} holds the task's own {path!r:.250}; choose another output")
    if not may_replace:
        raise InTheWay(f"the folder {folder!r:.250} is not empty; choose another output, or add --overwrite")


def _put(source: str, target: str, aside: str, *, swap: bool) -> None:
    if not os.path.lexists(source):
        return
    if os.path.lexists(target) and (_is_folder(source) or _is_folder(target)):
        if swap and _exchanged(source, target):
            return
        os.makedirs(os.path.dirname(aside), exist_ok=True)
        with suppress(FileNotFoundError):
            os.rename(target, aside)
    try:
        os.rename(source, target)
    except OSError as error:
        if not os.path.lexists(target) and os.path.lexists(aside):
            os.rename(aside, target)
        if error.errno != errno.ENOENT:
            raise


def _exchanged(source: str, target: str) -> bool:
    """NFS cannot. The path is then empty for a moment, though never partial."""
    try:
        linux.exchange(source, target)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        return False
    return True


def keep(output: wire.Output, attempt: int) -> str | None:
    """Move a result that cannot be published to where nothing removes it, and say where that is."""
    private = f"{output['prefix']}{attempt}"
    for folder in (f"{private}.chosen", private):
        with suppress(OSError):
            if os.listdir(folder):
                os.rename(folder, f"{private}.kept")
    return f"{private}.kept" if os.path.isdir(f"{private}.kept") else None


def discard(folder: str) -> None:
    """Remove a private folder. It is renamed first, so that nobody can publish what is left of it."""
    with suppress(OSError):
        os.rename(folder, f"{folder}.discarded")
    remove(f"{folder}.discarded")


def _revalidate(folder: str) -> None:
    """Opening a folder makes an NFS client drop the names that it has cached there, if they have changed."""
    with suppress(PermissionError, FileNotFoundError):
        os.close(os.open(folder, os.O_RDONLY | os.O_DIRECTORY))


def remove(folder: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if not _is_folder(folder):
        return
    # The task made some of it read-only.
    for parent, children, _ in os.walk(folder):
        for path in filter(_is_folder, [parent, *(os.path.join(parent, child) for child in children)]):
            with suppress(OSError):
                os.chmod(path, 0o700)
    shutil.rmtree(folder, ignore_errors=True)


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def sync_tree(top: str) -> None:
    paths = [top]
    for path in paths:
        mode = os.lstat(path).st_mode
        if stat.S_ISDIR(mode) or stat.S_ISREG(mode):
            _sync(path)
        if stat.S_ISDIR(mode) and os.access(path, os.R_OK | os.X_OK, effective_ids=True):
            paths += [os.path.join(path, name) for name in os.listdir(path)]


def _sync(path: str) -> None:
    try:
        file = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except PermissionError:
        os.sync()
        return
    try:
        os.fsync(file)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
    finally:
        os.close(file)
