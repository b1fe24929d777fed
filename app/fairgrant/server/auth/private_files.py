"""Writing the small files of the data folder."""

import os
import secrets
from contextlib import suppress
from pathlib import Path


def write(path: Path, text: str, *, replace: bool) -> str:
    """Whole or not at all, and for this account's eyes only. Returns what the file holds afterwards."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        with open(draft, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(f"{text}\n")
            file.flush()
            os.fsync(file.fileno())
        if replace or (path.exists() and not path.read_text().strip()):
            draft.replace(path)
        else:
            # Of two servers that start at once, the first to make a secret makes it for both.
            with suppress(FileExistsError):
                os.link(draft, path)
    finally:
        draft.unlink(missing_ok=True)
    return path.read_text().strip()
