"""`fairgrant top`: the terminal, the keys, and asking the server."""

import logging
import os
import select
import signal
import sys
import termios
import threading
import time
import tty
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click
from rich.console import Console
from rich.live import Live

from fairgrant.cli.cluster import top_view
from fairgrant.cli.cluster.top_view import Snapshot
from fairgrant.cli.jobs import bulk
from fairgrant.cli.shared.commands import command
from fairgrant.cli.shared.options import DURATION, connect
from fairgrant.client.client import Client
from fairgrant.client.errors import FairgrantError

_JOBS = 100
_KEY_SECONDS = 0.1
_SHORTEST_SECONDS = 0.2
# A long list of nodes costs the server most, so it is read this much less often for each thousand.
_SECONDS_PER_NODE = 0.01


@command("fairgrant top --mine")
@click.option("--queue", "-q", metavar="QUEUE", help="Only the jobs in this queue and those below it.")
@click.option("--owner", metavar="USER", help="Only this user's jobs.")
@click.option("--mine", is_flag=True, help="Only your jobs.")
@click.option("--interval", type=DURATION, default="2s", show_default=True, help="Between updates.")
@click.option("--once", is_flag=True, help="Print it once, as for a pipe.")
def top(interval: float, once: bool, **options: Any) -> None:
    """Watch the cluster's use, its queues and its live jobs. `n` shows nodes, `j` jobs, and `q` quits."""
    if interval < _SHORTEST_SECONDS:
        raise click.BadParameter(f"too short; give at least {_SHORTEST_SECONDS}s", param_hint="--interval")
    client, console = connect(), Console()
    watcher = _Watcher(client, bulk.filters_for(client, **options), interval)
    if once or not (sys.stdin.isatty() and sys.stdout.isatty()) or console.is_dumb_terminal:
        console.width = console.width if sys.stdout.isatty() else 1000
        console.print(top_view.render(watcher.snapshot, "jobs", console.width, None))
        return
    client.patience = 0
    logging.disable()  # A warning would land in the middle of the picture.
    watcher.start()
    with _keyboard() as keys, Live(console=console, screen=True, auto_refresh=False) as live:
        view, drawn = "jobs", None
        while True:
            if (state := (watcher.snapshot, view, console.size, int(time.time()))) != drawn:
                drawn = state
                live.update(top_view.render(watcher.snapshot, view, *console.size), refresh=True)
            if select.select([keys], [], [], _KEY_SECONDS)[0]:
                pressed = os.read(keys, 64).lower()
                if not pressed or b"q" in pressed:
                    return
                view = {b"j": "jobs", b"n": "nodes"}.get(pressed[-1:], view)


@contextmanager
def _keyboard() -> Iterator[int]:
    """Single keys without echo, until the command ends by any signal that it can catch."""
    keys = sys.stdin.fileno()
    before = termios.tcgetattr(keys)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # A shell puts back its own modes when it stops a command.
    signal.signal(signal.SIGCONT, lambda *_: tty.setcbreak(keys))
    tty.setcbreak(keys)
    try:
        yield keys
    finally:
        termios.tcsetattr(keys, termios.TCSADRAIN, before)


class _Watcher(threading.Thread):
    """Asks on a thread of its own, so that keys work while the server is slow or away."""

    def __init__(self, client: Client, filters: dict[str, Any], interval: float) -> None:
        super().__init__(daemon=True)
        self._client = client
        self._filters = filters
        self._interval = interval
        self._nodes_due = 0.0
        self.snapshot = self._read()

    def run(self) -> None:
        while True:
            time.sleep(self._interval)
            try:
                self.snapshot = self._read()
            except FairgrantError as error:
                self.snapshot = self.snapshot._replace(trouble=error.detail)

    def _read(self) -> Snapshot:
        client = self._client
        if time.monotonic() >= self._nodes_due:
            self._nodes = client.nodes()
            self._nodes_due = time.monotonic() + len(self._nodes) * _SECONDS_PER_NODE
        jobs = client.jobs(state="running", limit=_JOBS, **self._filters)
        if len(jobs) < _JOBS:
            jobs += client.jobs(state="waiting", limit=_JOBS - len(jobs), **self._filters)
        return Snapshot(client.url, time.time(), self._nodes, client.queues(), jobs)
