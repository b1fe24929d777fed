"""The processes that `fairgrant up` runs beside its server."""

import asyncio
import os
import signal
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Child:
    arguments: Sequence[str]
    env: Mapping[str, str]


async def supervise(children: Sequence[Child], stop_server: Callable[[], None]) -> bool:
    """Pass signals on, and stop the server once the last has left, since agents need it to leave cleanly.

    One that fails takes the others with it. Returns whether none did.
    """
    running = [
        await asyncio.create_subprocess_exec(
            # -P, so that a `fairgrant` folder in the working folder is not taken for the package.
            *(sys.executable, "-P", *each.arguments),
            env={**os.environ, **each.env},
            stdin=asyncio.subprocess.DEVNULL,
            # Ctrl-C would otherwise reach them twice, which means "stop the tasks".
            start_new_session=True,
        )
        for each in children
    ]
    asked = False

    def pass_on() -> None:
        nonlocal asked
        asked = True
        for child in running:
            with suppress(ProcessLookupError):
                child.terminate()

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, pass_on)
    succeeded = True
    for ending in asyncio.as_completed([child.wait() for child in running]):
        if await ending and not asked:
            succeeded = False
            pass_on()
    stop_server()
    return succeeded
