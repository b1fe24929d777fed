"""Tasks' bytes, messages and a progress bar, sharing one terminal."""

import logging
import os
import stat
import threading

import click

from fairgrant.cli.shared.output import printable

STDOUT, STDERR = 1, 2
_BAR_CELLS = 24
_ERASE = b"\r\x1b[K"


class Screen(logging.Handler):
    """Threads may share it. It also prints the client's warnings, so that they too avoid the bar."""

    def __init__(self) -> None:
        super().__init__()
        self._terminals = {descriptor for descriptor in (STDOUT, STDERR) if os.isatty(descriptor)}
        self.has_bar = STDERR in self._terminals and os.environ.get("TERM") != "dumb"
        self._turn = threading.RLock()
        self._is_drawn = False
        self._is_mid_line = False
        self._foreseen_size = _size_of_file(STDOUT)  # which it has as long as nobody else writes there
        logging.getLogger("fairgrant.client").addHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        self.note(record.getMessage())

    def write(self, descriptor: int, content: bytes) -> None:
        if descriptor != STDERR and descriptor not in self._terminals:
            _write_all(descriptor, content)
            if self._foreseen_size is not None:
                self._foreseen_size += len(content)
        elif content:
            with self._turn:
                self.erase()
                _write_all(descriptor, content)
                self._is_mid_line = not content.endswith(b"\n")

    def take_back(self, count: int) -> bool:
        """Remove the last bytes of standard output, if that is a file that nothing else has added to."""
        if self._foreseen_size is None or self._foreseen_size != _size_of_file(STDOUT):
            return False
        self._foreseen_size -= count
        os.ftruncate(STDOUT, self._foreseen_size)
        os.lseek(STDOUT, 0, os.SEEK_END)
        return True

    def note(self, line: str) -> None:
        with self._turn:
            self.write(STDERR, b"\n" * self._is_mid_line + printable(line).encode() + b"\n")

    def draw(self, label: str, fraction: float, detail: str) -> None:
        """Show the bar, unless it would overwrite a line that a task has not finished."""
        width = (os.get_terminal_size(STDERR).columns or 80) - 1
        cells = max(min(_BAR_CELLS, width - len(label) - len(detail) - 2), min(8, width // 4))
        full = int(cells * fraction)
        bar = click.style("━" * full, fg="green") + click.style("─" * (cells - full), dim=True)
        line = f"{label} {bar} {detail[: max(width - len(label) - cells - 2, 0)]}"
        with self._turn:
            if self.has_bar and not self._is_mid_line:
                _write_all(STDERR, _ERASE + line.encode())
                self._is_drawn = True

    def erase(self) -> None:
        with self._turn:
            if self._is_drawn:
                self._is_drawn = False
                _write_all(STDERR, _ERASE)


def _size_of_file(descriptor: int) -> int | None:
    status = os.fstat(descriptor)
    return status.st_size if stat.S_ISREG(status.st_mode) else None


def _write_all(descriptor: int, content: bytes) -> None:
    with open(descriptor, "wb", closefd=False) as file:
        file.write(content)
