"""Putting a shipped job's outputs into a folder, and nowhere else."""

import hashlib
import math
import os
import shutil
import stat
import tempfile
from collections import Counter
from collections.abc import Sequence

from fairgrant.api.shipping import blobs, folders
from fairgrant.api.shipping.shipments import Entry, OutputInfo
from fairgrant.client.errors import FairgrantError, Refused
from fairgrant.client.shipping.progress import Progress, log_progress
from fairgrant.client.transport import PREFIX, Transport


def fetch(
    transport: Transport,
    job: int,
    outputs: Sequence[OutputInfo],
    destination: str,
    overwrite: bool,
    progress: Progress | None,
) -> None:
    """Nothing is changed until all conflicts have been ruled out and all contents have been verified."""
    layers = folders.kept_apart([(each["stage"], each["task"], each["entries"]) for each in outputs])
    for output, layer in zip(outputs, layers, strict=True):
        output["entries"] = layer
    entries = folders.overlay([], layers)
    try:
        folders.check(entries, len(entries), math.inf)
        root = os.path.realpath(destination)
        wanted = _plan(root, entries, overwrite)
        if not wanted:
            return
        os.makedirs(root, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".fairgrant-fetch-", dir=root) as scratch:
            staged = blobs.Blobs(scratch)
            _download(transport, job, staged, folders.sizes_of(wanted), progress or log_progress("Fetching"))
            uses = Counter(entry.get("hash") for entry in wanted)
            for entry in sorted(wanted, key=lambda entry: entry["kind"] == "link"):
                uses[entry.get("hash")] -= 1
                _put(root, entry, staged, is_last=not uses[entry.get("hash")])
    except folders.Unfit as cause:
        raise Refused(f"cannot fetch job {job}: {cause}; fetch one task at a time", "bad_outputs") from None
    except blobs.BadPiece as cause:
        raise FairgrantError(f"cannot fetch job {job}: {cause}; check the server's disk", "damaged") from None
    except OSError as error:
        message = f"cannot write {error.filename or destination}: {error.strerror}; check access and space"
        raise Refused(message, "cannot_write") from None


def _plan(root: str, entries: Sequence[Entry], overwrite: bool) -> list[Entry]:
    """The entries that are not there yet."""
    wanted, different = [], []
    made = {entry["path"] for entry in entries}
    for parent in {entry["path"].rpartition("/")[0] for entry in entries} - made:
        _check_folder(root, parent)
    replaced: set[str] = set()
    for entry in entries:
        place = f"{root}/{entry['path']}"
        if not replaced.isdisjoint(folders.parents(entry["path"])) or not os.path.lexists(place):
            wanted.append(entry)
        elif not _is_same(place, entry):
            if stat.S_ISDIR(os.lstat(place).st_mode):
                raise Refused(f"{place} is a folder, and the output is not; move it away", "in_the_way")
            wanted.append(entry)
            different.append(place)
            replaced.add(entry["path"])
    if different and not overwrite:
        others = f" and {len(different) - 1:,} more differ" if different[1:] else " differs"
        message = f"{different[0]}{others} from what the job made, so nothing was fetched"
        raise Refused(f"{message}; fetch to another folder, or use --overwrite", "in_the_way")
    return wanted


def _check_folder(root: str, path: str) -> None:
    place = os.path.join(root, path)
    if not folders.is_inside(real := os.path.realpath(place), root):
        raise Refused(f"{place} leads out of {root}, to {real}; fetch to another folder", "in_the_way")
    while not os.path.exists(real):
        real = os.path.dirname(real)
    if not os.path.isdir(real):
        raise Refused(f"{real} is not a folder; move it away, or fetch to another folder", "in_the_way")


def _is_same(place: str, entry: Entry) -> bool:
    status = os.lstat(place)
    if entry["kind"] == "folder":
        return stat.S_ISDIR(status.st_mode)
    if entry["kind"] == "link":
        return stat.S_ISLNK(status.st_mode) and os.readlink(place) == entry["target"]
    if not stat.S_ISREG(status.st_mode) or status.st_size != entry["size"]:
        return False
    with open(folders.open_file(place), "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == entry["hash"]


def _download(
    transport: Transport, job: int, staged: blobs.Blobs, sizes: dict[str, int], progress: Progress
) -> None:
    received, total = 0, sum(sizes.values())
    progress(received, total)
    for batch in blobs.batches(dict.fromkeys(sizes, 0), sizes):
        reply = transport.send("POST", f"{PREFIX}/jobs/{job}/outputs/files", {"pieces": batch})
        received += staged.take(reply.content, sizes)
        progress(received, total)
    if missing := staged.missing(sizes):
        raise blobs.BadPiece(f"only a part of {min(missing)} arrived")


def _put(root: str, entry: Entry, staged: blobs.Blobs, is_last: bool) -> None:
    # Again, since a link that was just made may lie on the way.
    _check_folder(root, entry["path"].rpartition("/")[0])
    place = f"{root}/{entry['path']}"
    os.makedirs(os.path.realpath(os.path.dirname(place)), exist_ok=True)
    if os.path.lexists(place):
        os.unlink(place)
    if entry["kind"] == "folder":
        os.mkdir(place)
    elif entry["kind"] == "link":
        os.symlink(entry["target"], place)
    else:
        source = staged.path(entry["hash"])
        if not is_last:
            source = shutil.copyfile(source, f"{source}.copy")
        if entry.get("executable"):
            mode = os.stat(source).st_mode
            os.chmod(source, mode | (mode & 0o444) >> 2)
        shutil.move(source, place)
