"""Sending a working folder to the server, but for the contents that it already has."""

import hashlib
import os
from collections.abc import Mapping, Sequence, Set
from typing import Any, cast

from fairgrant.api import limits
from fairgrant.api.shipping import blobs, folders
from fairgrant.api.shipping.shipments import Entry, ShipmentInfo
from fairgrant.client.errors import Refused
from fairgrant.client.fields import output_paths, placed
from fairgrant.client.shipping.ignoring import IgnoreRules
from fairgrant.client.shipping.progress import Progress, log_progress
from fairgrant.client.transport import Transport, as_sent, logger

_TRIES = 3
_WORDS_CHECKED = 1000


def shipped(
    transport: Transport, fields: Mapping[str, Any], progress: Progress | None = None
) -> tuple[dict[str, Any], ShipmentInfo | None]:
    """Turn each `ship=True` among a job's fields into the id of a shipment that has been sent.

    What is malformed is left for the server to describe.
    """
    job = as_sent(fields)
    named = [job]
    if isinstance(job.get("stages"), list) and job["stages"]:
        common = {name: job.pop(name) for name in ("cwd", "ship") if name in job}
        named = job["stages"] = [common | it if isinstance(it, dict) else it for it in job["stages"]]
    stages = [it for it in named if isinstance(it, dict) and it.get("ship") is True]
    if not stages:
        return job, None
    places = [placed(stage, os.curdir)["cwd"] or os.curdir for stage in stages]
    if not all(isinstance(place, str) for place in places):
        raise Refused("cwd: this is not a path; give the path of the folder to ship")
    places = [os.path.realpath(place) for place in places]
    root = min(places, key=len)
    for stage, place in zip(stages, places, strict=True):
        if not folders.is_inside(place, root):
            raise Refused(f"ship: a job ships one folder, and {place} is not in {root}; give them one cwd")
        stage["cwd"] = os.path.relpath(place, root) if place != root else None
    wanted = {path for stage in stages for path in _existing_outputs(root, stage)}
    entries, info = send(transport, root, progress, wanted)
    for stage in stages:
        stage["ship"] = info["id"]
        _warn_of_ignored(root, stage, entries)
    return job, info


def _existing_outputs(root: str, stage: Mapping[str, Any]) -> list[str]:
    """These travel even if ignored, or `skip_existing` would not find them."""
    if not (stage.get("skip_existing") and stage.get("output")):
        return []
    paths = output_paths(stage, limits.ITEMS_PER_JOB)
    return [path for path in paths if os.path.exists(os.path.join(root, path))]


def _warn_of_ignored(root: str, stage: Mapping[str, Any], entries: Sequence[Entry]) -> None:
    listed = {entry["path"] for entry in entries} | {"."}
    lists = [each for each in (stage.get("command"), stage.get("items")) if isinstance(each, list)]
    for word in (str(word) for each in lists for word in each[:_WORDS_CHECKED]):
        place = os.path.join(root, stage["cwd"] or "", word)
        if os.path.isabs(word) or not os.path.exists(place):
            continue
        if (path := os.path.relpath(os.path.realpath(place), root)) not in listed:
            cause = "outside the folder" if path.partition("/")[0] == ".." else "ignored"
            logger.warning("%.200r is %s, so it is not shipped and tasks will not find it.", word, cause)
            return


def send(
    transport: Transport, root: str, progress: Progress | None, wanted: Set[str] = frozenset()
) -> tuple[list[Entry], ShipmentInfo]:
    """`root` is a real path. The `wanted` paths in it are sent whatever the ignore files say."""
    if not os.path.isdir(root):
        raise Refused(f"cannot ship {root}: there is no such folder; check the path")
    for _ in range(_TRIES):
        entries = list_folder(root, wanted)
        info = _offer(transport, entries)
        try:
            _upload(transport, root, entries, info, progress)
            return entries, {**info, "missing": {}}
        except Refused as error:
            if error.code != "hash_mismatch":
                raise
            changed = next((each["path"] for each in entries if each.get("hash", "?!") in error.detail), root)
    raise Refused(f"ship: {changed!r} keeps changing as it is sent; name it in .fairgrantignore")


def list_folder(root: str, wanted: Set[str] = frozenset()) -> list[Entry]:
    above = {parent for path in wanted for parent in folders.parents(path)}
    ignored: set[str] = set()  # folders that are entered only for what is wanted

    def leave_out(path: str, is_folder: bool) -> bool:
        if not (path.rpartition("/")[0] in ignored or ignoring(path, is_folder)):
            return False
        is_wanted = path in wanted or path in above or not wanted.isdisjoint(folders.parents(path))
        if is_wanted:
            ignored.add(path)
        return not is_wanted or os.path.basename(path) == ".git"

    try:
        ignoring = IgnoreRules(root)
        entries = folders.scan(root, [(name, f"{root}/{name}") for name in os.listdir(root)], leave_out)
        folders.check_links(entries)
        _hash(root, [entry for entry in entries if entry["kind"] == "file"])
    except folders.Unfit as cause:
        raise Refused(f"cannot ship {root}: {cause}; list what to leave out in .fairgrantignore") from None
    except OSError as error:
        raise _unreadable(error) from None
    return entries


def _hash(root: str, files: Sequence[Entry]) -> None:
    """Each as long as it was at the scan, so that a log that keeps growing can still be sent."""
    report, done, total = log_progress(f"Reading {root}"), 0, folders.totals(files)[1]
    for entry in files:
        digest, size = hashlib.sha256(), 0
        with open(folders.open_file(f"{root}/{entry['path']}"), "rb", buffering=0) as file:
            while piece := file.read(min(entry["size"] - size, limits.MIB)):
                digest.update(piece)
                size, done = size + len(piece), done + len(piece)
                report(done, total)
        entry["hash"], entry["size"] = digest.hexdigest(), size


def _unreadable(error: OSError) -> Refused:
    remedy = "check it, or name it in .fairgrantignore"
    return Refused(f"cannot ship {error.filename}: {error.strerror}; {remedy}")


def _offer(transport: Transport, entries: Sequence[Entry]) -> ShipmentInfo:
    listing = blobs.encode_listing(entries)
    try:
        return cast(ShipmentInfo, transport.get(f"/shipments/{hashlib.sha256(listing).hexdigest()}"))
    except Refused as error:
        if error.code != "no_such_shipment":
            raise
    if len(listing) >= limits.BODY_BYTES - 100:
        raise Refused("ship: the list of its paths is past the limit of 64 MiB; ship fewer files")
    return cast(ShipmentInfo, transport.call("POST", "/shipments", b'{"entries":%s}' % listing))


def _upload(
    transport: Transport, root: str, entries: Sequence[Entry], info: ShipmentInfo, progress: Progress | None
) -> None:
    sizes = folders.sizes_of(entries)
    paths = {entry["hash"]: f"{root}/{entry['path']}" for entry in entries if entry["kind"] == "file"}
    sent, total = 0, sum(sizes[digest] - offset for digest, offset in info["missing"].items())
    report = progress or log_progress("Shipping")
    report(sent, total)
    for batch in blobs.batches(info["missing"], sizes):
        body = b"".join(blobs.frame(piece, _read(paths[piece[0]], piece)) for piece in batch)
        # The last piece of a large file is answered only once all of it has been verified.
        transport.call("POST", f"/shipments/{info['id']}/files", body, slow=batch[0][1] > 0)
        sent += sum(length for _, _, length in batch)
        report(sent, total)


def _read(path: str, piece: blobs.Piece) -> bytes:
    digest, offset, length = piece
    try:
        with open(folders.open_file(path), "rb") as file:
            file.seek(offset)
            data = file.read(length)
    except FileNotFoundError:
        data = b""
    except OSError as error:
        raise _unreadable(error) from None
    if len(data) < length:
        raise Refused(f"{digest} has shrunk", "hash_mismatch")
    return data
