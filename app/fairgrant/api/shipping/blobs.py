"""Files' contents, named by their hashes: how they travel in pieces, and a folder that receives them.

A batch of pieces is one request, so many small files share a round trip, a large one never fills the memory,
and any request can be repeated.
"""

import ctypes
import hashlib
import json
import os
import re
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from fairgrant.api import limits
from fairgrant.api.shipping.shipments import Entry

Piece = tuple[str, int, int]  # a hash, an offset and a length

_HEADER = re.compile(rb"([0-9a-f]{64}) ([0-9]{1,18}) ([0-9]{1,18})\n")
# Up to this many files are synced one by one, which does not wait for what others have written.
_FEW = 16
_LOCKS = [threading.Lock() for _ in range(64)]


class BadPiece(ValueError):
    pass


class Mismatch(BadPiece):
    """What arrived is not what its hash names. It has been dropped, so it can be sent anew."""


def encode_listing(entries: Iterable[Entry]) -> bytes:
    """Its hash is the shipment's id."""
    ordered = sorted(entries, key=lambda entry: entry["path"])
    return json.dumps(ordered, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()


def batches(missing: Mapping[str, int], sizes: Mapping[str, int]) -> Iterator[list[Piece]]:
    batch: list[Piece] = []
    room = limits.BATCH_BYTES
    for digest, offset in missing.items():
        while True:
            left = sizes[digest] - offset
            if len(batch) == limits.BATCH_PIECES or (batch and left > room):
                yield batch
                batch, room = [], limits.BATCH_BYTES
            length = min(left, room)
            batch.append((digest, offset, length))
            room, offset = room - length, offset + length
            if length == left:
                break
    if batch:
        yield batch


def frame(piece: Piece, data: bytes) -> bytes:
    return b"%s %d %d\n%s" % (piece[0].encode(), piece[1], len(data), data)


def unframe(body: bytes) -> list[tuple[Piece, memoryview]]:
    found: list[tuple[Piece, memoryview]] = []
    place = 0
    while place < len(body):
        header = _HEADER.match(body, place)
        if not header or header.end() + int(header[3]) > len(body):
            raise BadPiece(f"at byte {place:,} there is no line 'HASH OFFSET LENGTH' with that many bytes")
        if len(found) == limits.BATCH_PIECES:
            raise BadPiece(f"it is past the limit of {limits.BATCH_PIECES:,} pieces")
        place = header.end() + int(header[3])
        piece = header[1].decode(), int(header[2]), int(header[3])
        found.append((piece, memoryview(body)[header.end() : place]))
    return found


class Blobs:
    """A file here that bears a hash's name is whole and was verified. If `durable`, it is also on disk."""

    def __init__(self, folder: str, *, durable: bool = False) -> None:
        self.folder = folder
        self._durable = durable

    def path(self, digest: str) -> str:
        return f"{self.folder}/{digest}"

    def missing(self, sizes: Mapping[str, int]) -> dict[str, int]:
        """Each with the offset to go on from."""
        absent = {}
        for digest, size in sizes.items():
            if _size(self.path(digest)) != size:
                begun = _size(f"{self.path(digest)}.part") if size > limits.BATCH_BYTES else None
                absent[digest] = min(begun or 0, size)
        return absent

    def read(self, pieces: Iterable[Piece]) -> bytes:
        frames = []
        for piece in pieces:
            with open(self.path(piece[0]), "rb") as file:
                file.seek(piece[1])
                frames.append(frame(piece, file.read(piece[2])))
        return b"".join(frames)

    def take(self, body: bytes, sizes: Mapping[str, int]) -> int:
        """Store a batch, of contents that `sizes` expects. Returns the bytes added. Raises BadPiece."""
        drafts: dict[str, str] = {}
        added = 0
        try:
            for (digest, offset, length), data in unframe(body):
                if offset + length > sizes.get(digest, -1):
                    raise BadPiece(f"{digest} is not among the files listed, or is longer than listed")
                if digest in drafts or _size(self.path(digest)) == sizes[digest]:
                    continue
                if length < sizes[digest]:
                    added += self._extend(digest, offset, data, sizes[digest])
                    continue
                _verify(digest, hashlib.sha256(data).hexdigest())
                drafts[digest] = f"{self.path(digest)}.{os.urandom(6).hex()}"
                with open(drafts[digest], "wb") as file:
                    file.write(data)
                added += length
            self._sync(list(drafts.values()))
            while drafts:
                digest, draft = drafts.popitem()
                os.rename(draft, self.path(digest))
        finally:
            for draft in drafts.values():
                with suppress(FileNotFoundError):
                    os.unlink(draft)
        self._sync([self.folder])
        return added

    def _extend(self, digest: str, offset: int, data: memoryview, size: int) -> int:
        """Two senders of one content may both add to it. Each goes on from where the other has got to."""
        draft = f"{self.path(digest)}.part"
        with _LOCKS[hash(draft) % len(_LOCKS)]:
            if _size(self.path(digest)) == size:
                return 0
            with open(draft, "a+b") as file:
                held = file.tell()
                if offset > held:
                    raise Mismatch(f"only {held:,} bytes of {digest} have arrived")
                added = file.write(data[held - offset :])
                if file.tell() < size:
                    return added
                file.seek(0)
                found = hashlib.file_digest(file, "sha256").hexdigest()
            if found != digest:
                os.unlink(draft)
            _verify(digest, found)
            self._sync([draft])
            os.rename(draft, self.path(digest))
            return added

    def _sync(self, paths: Sequence[str]) -> None:
        if self._durable and len(paths) > _FEW:
            _sync_file_system(self.folder)
        elif self._durable:
            for path in paths:
                sync(path)


def _verify(digest: str, found: str) -> None:
    if found != digest:
        raise Mismatch(f"what arrived as {digest} is damaged: its hash differs")


def _size(path: str) -> int | None:
    try:
        return os.stat(path).st_size
    except FileNotFoundError:
        return None


def sync(path: str | os.PathLike[str]) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _sync_file_system(folder: str) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    finally:
        os.close(descriptor)
