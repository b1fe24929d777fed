"""What a running task can tell the scheduler."""

import os
import time

_INTERVAL_SECONDS = 0.1
_next_write = 0.0
_written = 0.0


def progress(fraction: float) -> None:
    """Report how much of this task is done, from 0 to 1. Outside a task this does nothing.

    It is cheap enough for an inner loop: a step of less than 1% is written at most ten times a second.
    """
    global _next_write, _written
    path = os.environ.get("FAIRGRANT_PROGRESS")
    if not path:
        return
    fraction = min(max(float(fraction), 0.0), 1.0)
    now = time.monotonic()
    is_news = abs(fraction - _written) >= 0.01 or _written < fraction == 1
    if now < _next_write and not is_news:
        return
    _next_write, _written = now + _INTERVAL_SECONDS, fraction
    try:
        with open(path, "w") as file:
            file.write(f"{fraction:.6f}\n")
    except OSError:
        return  # A full disk must not fail the work over a hint.
