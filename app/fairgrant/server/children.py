"""The processes that `fairgrant up` runs beside its server."""

from __future__ import annotations

import asyncio
import os
import signal
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fairgrant.api.views import Role
from fairgrant.connection.tls import FINGERPRINT_VARIABLE
from fairgrant.demo import workload as demo

if TYPE_CHECKING:
    from fairgrant.server.process import Process


@dataclass(frozen=True, slots=True)
class Companion:
    arguments: Sequence[str]
    env: Mapping[str, str]


def _access(process: Process, role: Role) -> dict[str, str]:
    return {
        "FAIRGRANT_TOKEN": process.tokens[role],
        FINGERPRINT_VARIABLE: process.server.ca_fingerprint or "",
    }


def agent_command(process: Process, arguments: Sequence[str]) -> Companion:
    command = ["-m", "fairgrant", "agent", "--url", process.url, "--exit-with-parent", "--demand-proof"]
    return Companion([*command, *arguments], _access(process, "agent"))


def demo_commands(process: Process) -> list[Companion]:
    agents = [
        agent_command(
            process, [f"--name={name}", f"--state={process.data / name}", "--trust-everyone", *arguments]
        )
        for name, arguments in demo.NODES.items()
    ]
    return [*agents, Companion(["-m", demo.__name__, process.url], _access(process, "admin"))]


async def supervise(companions: Sequence[Companion], stop_server: Callable[[], None]) -> bool:
    """Pass signals on, and stop the server once the last has left, since agents need it to leave cleanly.

    One that fails takes the others with it. Returns whether none did.
    """
    children = [
        await asyncio.create_subprocess_exec(
            # -P, so that a `fairgrant` folder in the working folder is not taken for the package.
            *(sys.executable, "-P", *each.arguments),
            env={**os.environ, **each.env},
            stdin=asyncio.subprocess.DEVNULL,
            # Ctrl-C would otherwise reach them twice, which means "stop the tasks".
            start_new_session=True,
        )
        for each in companions
    ]
    asked = False

    def pass_on() -> None:
        nonlocal asked
        asked = True
        for child in children:
            with suppress(ProcessLookupError):
                child.terminate()

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, pass_on)
    succeeded = True
    for ending in asyncio.as_completed([child.wait() for child in children]):
        if await ending and not asked:
            succeeded = False
            pass_on()
    stop_server()
    return succeeded
