"""The shipped contents that a node keeps, up to a bound. Threads share it."""

import hashlib
import os
import threading
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from fairgrant.api.shipping.blobs import Blobs


class Cache:
    """What is in use stays even past the bound. The rest goes, least recently used first."""

    def __init__(self, folder: Path, most_bytes: int) -> None:
        self._folder = folder
        self._most_bytes = most_bytes
        self._lock = threading.Lock()
        self._sizes: dict[str, int] = {}  # by path, in the order of use
        self._total = 0
        self._users: Counter[str] = Counter()
        # When each file that has been verified was last changed. Nothing is synced, so a start trusts none.
        self._changed_at: dict[str, int] = {}

    def load(self) -> None:
        with self._lock:
            found = [(path.stat(), path) for path in self._folder.glob("*/*")]
            for status, path in sorted(found, key=lambda pair: pair[0].st_mtime):
                if path.suffix:
                    path.unlink()
                else:
                    self._count(str(path), status.st_size)
            self._trim()

    def of(self, owner: str) -> Blobs:
        """Each user's are apart, so that a quick start does not tell what another has shipped."""
        return Blobs(str(self._folder / hashlib.sha256(owner.encode()).hexdigest()[:32]))

    def hold(self, blobs: Blobs, sizes: Mapping[str, int]) -> None:
        """Make room for these, and keep them until they are released."""
        with self._lock:
            for digest, size in sizes.items():
                self._users[path := blobs.path(digest)] += 1
                self._count(path, size)
            self._trim()

    def release(self, blobs: Blobs, digests: Iterable[str]) -> None:
        with self._lock:
            for path in map(blobs.path, digests):
                self._users[path] -= 1
                if not self._users[path]:
                    del self._users[path]
            self._trim()

    def missing(self, blobs: Blobs, sizes: Mapping[str, int]) -> dict[str, int]:
        """Of contents that are held. One that has been changed here is dropped first."""
        suspect = {digest: size for digest, size in sizes.items() if not self._is_sound(blobs, digest)}
        return blobs.missing(suspect)

    def _is_sound(self, blobs: Blobs, digest: str) -> bool:
        path = blobs.path(digest)
        with suppress(FileNotFoundError):
            changed_at = os.stat(path).st_ctime_ns
            if self._changed_at.get(path) == changed_at:
                return True
            with open(path, "rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() == digest:
                    self._changed_at[path] = changed_at
                    return True
            os.unlink(path)
        return False

    def trust(self, blobs: Blobs, digests: Iterable[str]) -> None:
        """These were verified as they arrived."""
        for path in map(blobs.path, digests):
            self._changed_at[path] = os.stat(path).st_ctime_ns

    def _count(self, path: str, size: int) -> None:
        size = -(-size // 4096) * 4096  # what it takes on a disk
        self._total += size - self._sizes.pop(path, 0)
        self._sizes[path] = size

    def _trim(self) -> None:
        for path in list(self._sizes) if self._total > self._most_bytes else ():
            if self._total > self._most_bytes and path not in self._users:
                self._total -= self._sizes.pop(path)
                self._changed_at.pop(path, None)
                for each in (path, f"{path}.part"):
                    with suppress(OSError):
                        os.unlink(each)
