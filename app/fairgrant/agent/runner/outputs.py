"""An attempt's private output, and the rename that makes it the task's."""

from __future__ import annotations

import errno
import os
import shutil
import stat
from contextlib import suppress

from fairgrant.agent.runner import linux, wire

_UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP)


def private_folder(output: wire.Output) -> str:
    return f"{output['prefix']}{output['attempt']}"


def private_path(output: wire.Output) -> str:
    """What {output} stands for. It has the final name, because programs choose formats by suffix."""
    return os.path.join(private_folder(output), os.path.basename(output["final"]))


def prepare(output: wire.Output) -> None:
    remove(private_folder(output))
    os.makedirs(private_folder(output))


def publish(output: wire.Output, attempts: int) -> None:
    """Put the output at its final path, whole and durably, where no other attempt can replace it."""
    source, final = private_path(output), output["final"]
    aside = os.path.join(private_folder(output), "b" if os.path.basename(final) == "a" else "a")
    # A rename fences an earlier publisher at a stroke. Deleting would let it publish half a folder.
    for number in set(range(1, attempts + 1)) - {output["attempt"]}:
        with suppress(FileNotFoundError):
            os.rename(f"{output['prefix']}{number}", f"{aside}{number}-{os.urandom(4).hex()}")
    _sync_tree(source)
    if os.path.lexists(final) and (_is_folder(source) or _is_folder(final)):
        _replace_folder(source, final, aside)
    else:
        os.rename(source, final)
    _sync(os.path.dirname(final))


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


def _replace_folder(source: str, final: str, aside: str) -> None:
    try:
        linux.exchange(source, final)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        # NFS cannot swap. The path is then empty for a moment, though never partial.
        os.rename(final, aside)
        try:
            os.rename(source, final)
        except OSError:
            os.rename(aside, final)
            raise


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _sync_tree(top: str) -> None:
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
