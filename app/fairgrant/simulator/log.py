"""A workload log, checked whole and sorted on disk, so that memory does not grow with its length."""

import gzip
import re
import sqlite3
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from fairgrant.api import limits
from fairgrant.simulator.formats import BadLine, Record, read_records

LINE_CHARACTERS = limits.MIB
_SIZE_HEADER = re.compile(r"[;#]+\s*max(procs|nodes)\s*:\s*(\d{1,9})\b", re.IGNORECASE)
_FIELDS = ", ".join(f'"{name}"' for name in Record._fields)


class Log:
    """Raises ValueError, with the file and the line. `progress` hears how many records have been read."""

    def __init__(self, path: Path, progress: Callable[[int], None]) -> None:
        self.dropped: Counter[str] = Counter()
        self.notes: list[str] = []
        self.size = 0
        self._header: dict[str, int] = {}
        # With no name, SQLite keeps a database in a temporary file.
        self._records = sqlite3.connect("")
        self._records.execute(f"CREATE TABLE records ({_FIELDS})")
        insert = f"INSERT INTO records VALUES ({', '.join('?' * len(Record._fields))})"
        try:
            self._records.executemany(insert, self._kept(path, progress))
        except OSError as error:
            raise ValueError(f"{path}: cannot be read: {error.strerror or error}") from None
        except (EOFError, zlib.error):
            raise ValueError(f"{path}: the gzip file is cut short or damaged; fetch it again") from None
        except sqlite3.OperationalError as error:
            raise ValueError(f"{path}: cannot be sorted ({error}); free some space in TMPDIR") from None
        except BadLine as error:
            raise ValueError(f"{path}: {error}") from None

    def close(self) -> None:
        self._records.close()

    def __iter__(self) -> Iterator[Record]:
        """By submit time, and then in the order of the file."""
        return map(Record._make, self._records.execute("SELECT * FROM records ORDER BY submit, rowid"))

    @property
    def stated_cpus(self) -> int | None:
        return self._header.get("procs") or self._header.get("nodes")

    def queues(self) -> list[str]:
        query = f"SELECT DISTINCT queue FROM records WHERE queue != '' LIMIT {limits.QUEUES + 1}"
        return [name for (name,) in self._records.execute(query)]

    def count_without_limit(self) -> int:
        return int(self._records.execute('SELECT count(*) FROM records WHERE "limit" IS NULL').fetchone()[0])

    def peak(self, resource: str) -> float:
        """The most that was in use at once, where the log gives starts, or else the largest job's."""
        assert resource in Record._fields
        changes = (
            f"SELECT start AS at, {resource} AS change FROM records WHERE start IS NOT NULL UNION ALL "
            f"SELECT start + run, -{resource} FROM records WHERE start IS NOT NULL"
        )
        levels = f"SELECT sum(change) OVER (ORDER BY at) AS level FROM ({changes})"
        query = f"SELECT max(level) FROM ({levels} UNION ALL SELECT {resource} FROM records)"
        return float(self._records.execute(query).fetchone()[0] or 0)

    def _kept(self, path: Path, progress: Callable[[int], None]) -> Iterator[Record]:
        for each in read_records(self._lines(path), self.notes):
            if isinstance(each, str):
                self.dropped[each] += 1
                continue
            self.size += 1
            progress(self.size)
            yield each

    def _lines(self, path: Path) -> Iterator[tuple[int, str]]:
        opener = gzip.open if path.suffix.lower() == ".gz" else open
        # Comments in old logs are often Latin-1, and nothing that is counted depends on a letter.
        with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
            for number, line in enumerate(iter(lambda: file.readline(LINE_CHARACTERS), ""), 1):
                if "\0" in line:
                    raise BadLine(
                        number, "this is not UTF-8 text; save it as UTF-8, or name a gzip file *.gz"
                    )
                if len(line) == LINE_CHARACTERS:
                    raise BadLine(number, "it is longer than the limit of 1 MiB; check that this is a log")
                if stated := _SIZE_HEADER.match(line.strip()):
                    self._header[stated[1].lower()] = int(stated[2])
                yield number, line
