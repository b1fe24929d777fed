"""Writing a tar file as a stream, which `tarfile` can do only into a file."""

import io
import tarfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

_PIECE_BYTES = 1 << 20


def stream(members: Iterable[tuple[tarfile.TarInfo, str | Path | None]]) -> Iterator[bytes]:
    """Each member comes with the file of its content. Pieces are large: each costs a trip to a thread."""
    held = bytearray()
    for info, source in members:
        info.mtime, left = int(time.time()), info.size
        held += info.tobuf()
        with open(source, "rb") if source else io.BytesIO() as file:
            while left or len(held) >= _PIECE_BYTES:
                if len(held) >= _PIECE_BYTES:
                    yield bytes(held)
                    held.clear()
                elif piece := file.read(min(left, _PIECE_BYTES)):
                    held += piece
                    left -= len(piece)
                else:
                    raise OSError(f"{source} has shrunk")
        held += bytes(-info.size % tarfile.BLOCKSIZE)
    yield bytes(held) + bytes(2 * tarfile.BLOCKSIZE)
