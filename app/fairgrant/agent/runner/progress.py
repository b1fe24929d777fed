"""The file that FAIRGRANT_PROGRESS names."""

import os

from fairgrant.agent.runner.rights import Rights

_LAST_BYTES = 256


def read(path: str) -> float | None:
    """The fraction on the last line, which may be written like 0.5 or 50%. Anything else says nothing."""
    try:
        file = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW | os.O_NOCTTY)
        try:
            start = max(0, os.fstat(file).st_size - _LAST_BYTES)
            lines = os.pread(file, _LAST_BYTES, start).strip().splitlines()
        finally:
            os.close(file)
        # Where the read began inside the file, its first line may be only the end of one.
        text = lines[1 if start else 0 :][-1].decode("utf-8-sig").strip()
        fraction = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except (OSError, ValueError, IndexError):
        return None
    return fraction if 0 <= fraction <= 1 else None


def clear(path: str, rights: Rights) -> None:
    try:
        with rights:
            os.unlink(path)
    except FileNotFoundError:
        pass
    except OSError:
        # Late, because each module makes a runner slower to start and to fork.
        from fairgrant.agent.runner import outputs

        with rights:
            outputs.remove(path)
