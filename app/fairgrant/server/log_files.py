"""Logs too large for a row: append-only files, named by turn, task and stream."""

import errno
import os
import threading
from collections.abc import Set
from contextlib import suppress
from pathlib import Path

from sqlalchemy import Connection

from fairgrant.store.reading import attempts

_TURNS_PER_FOLDER = 4096
_SPARED_BYTES = 256 << 20


class LogFiles:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # A push that was given up on may still be writing when its repeat arrives.
        self._locks = [threading.Lock() for _ in range(64)]

    def path(self, turn: int, task: int, stream: str) -> Path:
        return self.folder / str(turn // _TURNS_PER_FOLDER) / f"{turn}-{task}.{stream}"

    def append(self, turn: int, task: int, stream: str, offset: int, data: bytes) -> int:
        """Add whatever is new, durably, and give the size. Bytes past a gap are not taken."""
        path = self.path(turn, task, stream)
        with self._locks[turn % len(self._locks)]:
            created = [each for each in (path, *path.parents[:3]) if not each.exists()]
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            disk = os.statvfs(path.parent)
            # A task that prints without end must not leave the database without room.
            if disk.f_bavail * disk.f_frsize < min(_SPARED_BYTES, disk.f_blocks * disk.f_frsize // 20):
                raise OSError(errno.ENOSPC, "the disk is nearly full")
            with path.open("ab") as file:
                if offset <= file.tell():
                    file.write(data[file.tell() - offset :])
                file.flush()
                os.fdatasync(file.fileno())
                size = file.tell()
            for each in created:
                _sync_folder(each.parent)
        return size

    def size(self, turn: int, task: int, stream: str) -> int:
        try:
            return self.path(turn, task, stream).stat().st_size
        except FileNotFoundError:
            return 0

    def read(self, turn: int, task: int, stream: str, offset: int, most: int) -> bytes:
        try:
            with self.path(turn, task, stream).open("rb") as file:
                file.seek(offset)
                return file.read(most)
        except FileNotFoundError:
            return b""

    def describe_missing(self, connection: Connection, latest: int | None = None) -> str | None:
        """Which jobs have logs whose files are gone or cut, if any do. It may keep to the latest attempts."""
        found = attempts.logs_in_files(connection, latest)
        jobs = sorted(
            {job for job, turn, task, stream, size in found if self.size(turn, task, stream) < size}
        )
        if not jobs:
            return None
        named = ", ".join(map(str, jobs[:5])) + (f" and {len(jobs) - 5:,} more" if jobs[5:] else "")
        return (
            f"log files of job{'s' * (len(jobs) > 1)} {named} are gone or cut; put them back in the data "
            "folder's logs from an earlier backup, or give up the jobs with `fairgrant remove`"
        )

    def remove(self, turns: Set[int]) -> None:
        """Every file of these turns, those of tasks that never reported included."""
        for number in {turn // _TURNS_PER_FOLDER for turn in turns}:
            with suppress(FileNotFoundError), os.scandir(self.folder / str(number)) as entries:
                for entry in entries:
                    turn = entry.name.partition("-")[0]
                    if turn.isdecimal() and int(turn) in turns:
                        Path(entry).unlink(missing_ok=True)


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
