"""Results that the server has not acknowledged, kept so that they outlive the agent.

It is never synced: it guards against the death of the process, not of the machine.
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from fairgrant.agent import notices
from fairgrant.agent.notices import WarnOnce
from fairgrant.agent.runner import wire
from fairgrant.agent.sync.turns import STREAMS, Log, Turn
from fairgrant.api.limits import MIB
from fairgrant.api.sync import Result

_DAMAGED = (
    "the journal %s is damaged at line %d of %d, as after a power cut or on a full disk. The results from "
    "there on are lost, so their tasks run again, or fail if they may not"
)


class Journal:
    """One line of JSON for each change to a turn. Replaying what was acknowledged does no harm."""

    def __init__(self, path: Path, disk_trouble: WarnOnce) -> None:
        self._path = path
        self._disk_trouble = disk_trouble
        self._file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        self._size = os.fstat(self._file).st_size
        self._compact_above = MIB
        self._has_gap = False

    def load(self) -> dict[int, Turn]:
        turns: dict[int, Turn] = {}
        lines = self._path.read_bytes().splitlines()
        for place, line in enumerate(lines, 1):
            try:
                number, spool, private_folder, ids, boot_time, results, over = json.loads(line)
                for result in results:
                    result["started"] += boot_time - _boot_time()
                turn = turns.setdefault(number, Turn(number, spool, private_folder=private_folder, ids=ids))
            except (ValueError, TypeError, KeyError):
                # The server counts a turn's results, so none after a gap may be reported.
                notices.log.warning(_DAMAGED, self._path, place, len(lines))
                break
            turn.closed = over
            for result in results:
                turn.results.append(result)
                _find_logs(turn, result)
        return turns

    def record(self, turn: Turn, results: list[Result]) -> None:
        if self._has_gap:
            return
        data = _line(turn, results)
        try:
            self._size += len(data)
            while data:
                data = data[os.write(self._file, data) :]
        except OSError as error:
            self._has_gap = True
            self._disk_trouble.say(disk_message(self._path.parent, error.strerror))

    def compact(self, turns: Iterable[Turn]) -> None:
        """Drop what has been acknowledged, when that is cheap or overdue."""
        if not self._size:
            return
        kept = [turn for turn in turns if turn.results or turn.private_folder]
        with suppress(OSError):
            if not kept:
                os.ftruncate(self._file, 0)
                self._size, self._has_gap = 0, False
            elif self._has_gap or self._size > self._compact_above:
                self._rewrite(b"".join(_line(turn, turn.results) for turn in kept))

    def close(self) -> None:
        os.close(self._file)

    def _rewrite(self, data: bytes) -> None:
        draft = self._path.with_suffix(".new")
        draft.touch(0o600)
        draft.write_bytes(data)
        draft.replace(self._path)
        stale, self._file = self._file, os.open(self._path, os.O_WRONLY | os.O_APPEND)
        os.close(stale)
        self._size, self._has_gap = len(data), False
        self._compact_above = MIB + 2 * len(data)


def disk_message(folder: Path, cause: str | None) -> str:
    return (
        f"cannot write in {folder}: {cause}. Tasks go on, but long logs are cut and results are kept only "
        "in memory; free some space there, or move it with --state"
    )


def _boot_time() -> float:
    """The monotonic clock's zero, which moves if the machine restarts."""
    return time.time() - time.monotonic()


def _line(turn: Turn, results: list[Result]) -> bytes:
    entry = turn.number, turn.spool, turn.private_folder, turn.ids, _boot_time(), results, turn.over
    return json.dumps(entry, separators=(",", ":")).encode() + b"\n"


def _find_logs(turn: Turn, result: Result) -> None:
    for stream in STREAMS:
        if isinstance(result.get(stream), int):
            log = Log(turn.number, result["task"], stream, wire.log_path(turn.spool, result["task"], stream))
            with suppress(OSError):
                log.spooled = os.path.getsize(log.path)
            turn.logs[log.task, stream] = log
