"""How a long transfer says that it is moving, unless its caller shows that."""

import time
from collections.abc import Callable

from fairgrant.api.units import format_size
from fairgrant.client.transport import logger

Progress = Callable[[int, int], None]  # bytes done, of how many

_PAUSE_SECONDS = 5


def log_progress(label: str) -> Progress:
    told_at = time.monotonic()

    def tell(done: int, total: int) -> None:
        nonlocal told_at
        if done < total and time.monotonic() > told_at + _PAUSE_SECONDS:
            told_at = time.monotonic()
            logger.warning("%s: %s of %s", label, format_size(done), format_size(total))

    return tell
