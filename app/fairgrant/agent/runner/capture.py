"""One output stream of a turn's tasks: held in memory while small and young, then spooled."""

from __future__ import annotations

import binascii
import os

from fairgrant.agent.runner import wire
from fairgrant.api.limits import LOG_HEAD_BYTES, LOG_INLINE_BYTES, LOG_TAIL_BYTES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class Capture:
    """A pipe that serves a whole turn. All of a task's processes are gone before the next one starts."""

    def __init__(self, stream: wire.Stream, spool: str) -> None:
        self.stream = stream
        self.reader, self.writer = os.pipe()
        os.set_blocking(self.reader, False)
        self.disk_error: str | None = None
        self.copy: Callable[[bytes], None] | None = None  # gets every byte, even of a log that is cut
        self._spool = spool
        self._reset()

    def _reset(self) -> None:
        self.received = 0
        self.spooled = 0
        self._held = bytearray()
        self._file: int | None = None
        self._disk_failed = False

    @property
    def has_lost_bytes(self) -> bool:
        return self.received > self.spooled + len(self._held)

    def read(self, task: int) -> None:
        try:
            data = os.read(self.reader, wire.READ_BYTES)
        except BlockingIOError:
            return
        if self.copy:
            self.copy(data)
        self.received += len(data)
        self._held += data
        if self.received > LOG_INLINE_BYTES:
            self.flush(task)

    def flush(self, task: int) -> None:
        """Write out what belongs to the head, and keep no more than a tail of the rest."""
        if self._held and self.spooled < LOG_HEAD_BYTES and not self._disk_failed:
            self._write(task, LOG_HEAD_BYTES - self.spooled)
        del self._held[:-LOG_TAIL_BYTES]

    def finish(self, task: int) -> str | tuple[int, bytes]:
        """The whole stream in base64, or its file's size and the last bytes that are not in the file."""
        log: str | tuple[int, bytes]
        if self.received <= LOG_INLINE_BYTES and not self.spooled:
            log = binascii.b2a_base64(self._held, newline=False).decode()
        else:
            if cut := self.received - self.spooled - len(self._held):
                why = "the node's disk would not take them" if self._disk_failed else "the log is too long"
                self._held[:0] = f"\n[fairgrant: {cut:,} bytes were cut here because {why}]\n".encode()
            self._write(task, len(self._held))
            log = self.spooled, bytes(self._held)
        if self._file is not None:
            os.close(self._file)
        self._reset()
        return log

    def close(self) -> None:
        os.close(self.reader)
        os.close(self.writer)

    def _write(self, task: int, most: int) -> None:
        try:
            if self._file is None:
                path = wire.log_path(self._spool, task, self.stream)
                self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
            while self._held and most:
                written = os.write(self._file, self._held[:most])
                del self._held[:written]
                self.spooled += written
                most -= written
        except OSError as error:
            self._disk_failed = True
            self.disk_error = error.strerror
