"""Shipped folders and the outputs that come back, as files under the data folder.

Each user has a store of their own, so a hash tells nobody what another has sent. In it, `files` holds
contents, `lists` the entries of each shipment, and `offers` a mark for each that no job has named yet.
"""

import asyncio
import hashlib
import json
import math
import os
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from functools import lru_cache
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

from fairgrant.api.shipping import blobs, folders
from fairgrant.api.shipping.shipments import Entry, ShipmentInfo
from fairgrant.core.model import Job
from fairgrant.features.quotas.service import Quotas
from fairgrant.features.shipping import store as shipments
from fairgrant.server.context import Server
from fairgrant.server.loop import Batch
from fairgrant.server.problems import Problem, disk_full
from fairgrant.server.recent import Recent

Answer = TypeVar("Answer")

OFFER_SECONDS = 86_400
_SWEEP_SECONDS = 3600
_IN_TRANSIT = 16


class Store:
    """One user's. Its methods block."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.files = blobs.Blobs(str(folder / "files"), durable=True)
        self.lists = blobs.Blobs(str(folder / "lists"), durable=True)
        self.offers = folder / "offers"

    def make(self) -> None:
        if self.offers.exists():
            return
        above = self.folder.parents
        for each in (above[1], above[0], self.folder, self.files.folder, self.lists.folder, self.offers):
            Path(each).mkdir(mode=0o700, exist_ok=True)
            blobs.sync(Path(each).parent)

    def add_listing(self, entries: Sequence[Entry]) -> tuple[str, int]:
        """Its id, and the bytes added."""
        listing = blobs.encode_listing(entries)
        id = hashlib.sha256(listing).hexdigest()
        self.make()
        return id, self.lists.take(blobs.frame((id, 0, len(listing)), listing), {id: len(listing)})

    def entries(self, id: str) -> list[Entry]:
        found: list[Entry] = json.loads(Path(self.lists.path(id)).read_bytes())
        return found

    def offer(self, id: str) -> ShipmentInfo | None:
        """Say what it lacks, and keep it from the next sweeps."""
        if not os.path.exists(self.lists.path(id)):
            return None
        self.make()
        (self.offers / id).touch()
        sizes, files, size = summary(self.lists.path(id))
        return {"id": id, "files": files, "bytes": size, "missing": self.missing(sizes)}

    def missing(self, sizes: Mapping[str, int]) -> dict[str, int]:
        self.make()
        absent = self.files.missing(sizes)
        if len(absent) < len(sizes):
            # Whoever stored the rest may not have got as far as this.
            blobs.sync(self.files.folder)
        return absent

    def offered(self) -> set[str]:
        self.make()
        for mark in self.offers.iterdir():
            with suppress(FileNotFoundError):
                if mark.stat().st_mtime < time.time() - OFFER_SECONDS:
                    mark.unlink()
        return set(os.listdir(self.offers))

    def sweep(self, ids: set[str], contents: set[str]) -> tuple[int, int]:
        """Remove all but these shipments and contents. Returns the bytes kept and the bytes freed."""
        for id in ids:
            with suppress(FileNotFoundError):
                contents.update(folders.sizes_of(self.entries(id)))
        kept = freed = 0
        # Lists go first, so that none is ever left without its contents.
        for folder, wanted in ((self.lists.folder, ids), (self.files.folder, contents)):
            with os.scandir(folder) as found:
                for file in found:
                    with suppress(FileNotFoundError):
                        status, (digest, _, draft) = file.stat(), file.name.partition(".")
                        is_abandoned = draft and status.st_mtime < time.time() - OFFER_SECONDS
                        if digest in wanted and not is_abandoned:
                            kept += status.st_size
                        else:
                            os.unlink(file)
                            freed += status.st_size
        return kept, freed


@lru_cache(maxsize=8)
def summary(listing: str) -> tuple[dict[str, int], int, int]:
    """A shipment's contents with their sizes, its files and its bytes."""
    entries = json.loads(Path(listing).read_bytes())
    return folders.sizes_of(entries), *folders.totals(entries)


async def on_disk(work: Callable[..., Answer], *arguments: object) -> Answer:
    try:
        return await asyncio.to_thread(work, *arguments)
    except blobs.Mismatch as error:
        raise Problem(409, "hash_mismatch", f"{error}; ask again what is missing, and send that") from None
    except blobs.BadPiece as error:
        raise Problem.invalid(("body", str(error))) from None
    except FileNotFoundError:
        message = "the server has no such file; it may have been deleted with its job"
        raise Problem(404, "no_such_file", message) from None
    except OSError as error:
        raise disk_full(error, "keep shipped files") from None


class Shipments:
    def __init__(self, server: Server, quotas: Quotas) -> None:
        self._server = server
        self._quotas = quotas
        self.folder = server.data / "shipped" / server.loop.cluster_id
        self.stored = quotas.shipped
        # Whoever asks what a store has must first have named it in an offer or a row, and then take this.
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        # The contents of the workspaces and outputs that are being transferred.
        self.in_transit = Recent[Hashable, dict[str, int]](_IN_TRANSIT)
        self._to_sweep: set[str] = set()
        self._swept_at = -math.inf
        server.loop.on_load.append(self._forget_sweep)
        server.hooks.around_new_job.append(
            lambda caller, new: self._naming(caller.name, new.shipments) if new.shipments else nullcontext()
        )
        server.hooks.on_new_job.append(self._record)

    def _forget_sweep(self) -> None:
        self._swept_at = -math.inf

    def store(self, owner: str) -> Store:
        # A name may be too long for a folder, or differ from another only in case.
        return Store(self.folder / f"{quote(owner)[:40]}-{hashlib.sha256(owner.encode()).hexdigest()[:16]}")

    async def add(self, owner: str, entries: Sequence[Entry]) -> ShipmentInfo:
        store = self.store(owner)
        self._quotas.check_room(owner)
        async with self._locks[owner]:
            id, added = await on_disk(store.add_listing, entries)
            self.stored[owner] += added
            info = await on_disk(store.offer, id)
        assert info
        return info

    async def find(self, owner: str, id: str) -> ShipmentInfo | None:
        async with self._locks[owner]:
            return await on_disk(self.store(owner).offer, id)

    async def missing(self, owner: str, sizes: Mapping[str, int]) -> dict[str, int]:
        async with self._locks[owner]:
            pass  # a sweep that began before these were named has now ended, and later ones spare them
        return await on_disk(self.store(owner).missing, sizes)

    async def take(self, owner: str, body: bytes, sizes: Mapping[str, int]) -> None:
        added = await on_disk(self.store(owner).files.take, body, sizes)
        self.stored[owner] += added
        if self._quotas.overflow(owner):
            self._quotas.review()

    @asynccontextmanager
    async def _naming(self, owner: str, ids: Sequence[str]) -> AsyncIterator[None]:
        """A job may name only shipments that are whole and durable."""
        for id in ids:
            info = await self.find(owner, id)
            if info is None:
                raise Problem.invalid(("ship", f"{owner} has no shipment {id[:12]}; ship the folder again"))
            if info["missing"]:
                count = len(info["missing"])
                raise Problem.invalid(("ship", f"{count:,} of its files have not arrived; send them first"))
        yield
        for id in ids:
            with suppress(OSError):
                (self.store(owner).offers / id).unlink()

    @staticmethod
    def _record(batch: Batch, job: Job) -> None:
        if ids := batch.additions.jobs[job.id].shipments:
            batch.additions.writes.append(lambda connection: shipments.name(connection, job.id, ids))

    def note_removed(self, owners: Iterable[str]) -> None:
        self._to_sweep.update(owners)

    async def sweep(self) -> int:
        """Free what nothing names any more, and count what stays. Returns the bytes freed."""
        server, freed = self._server, 0
        if time.monotonic() > self._swept_at + _SWEEP_SECONDS:
            self._swept_at = time.monotonic()
            if self.folder.exists():
                self._to_sweep.update(server.accounts.users, self._quotas.stored, self.stored)
        while self._to_sweep:
            owner = self._to_sweep.pop()
            store = self.store(owner)
            if not store.folder.exists():
                continue
            try:
                async with self._locks[owner]:
                    # Offers first, since a mark goes only once its job has been committed.
                    offered = await asyncio.to_thread(store.offered)
                    ids, contents = await server.sql.read(shipments.named_by, owner)
                    # A server that has been replaced must not judge by what it has read.
                    await server.loop.write()
                    self.stored[owner], gone = await asyncio.to_thread(store.sweep, ids | offered, contents)
            except Problem:
                self._to_sweep.add(owner)
                raise
            freed += gone
        return freed
