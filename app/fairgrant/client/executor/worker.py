"""The command that runs under each of an Executor's grants. It outlives any call that crashes its child."""

import os
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import suppress

import cloudpickle

from fairgrant.client.executor import wire
from fairgrant.client.executor.child import Child
from fairgrant.client.executor.link import JobEnded, Link, SignalWaiter

# The relay keeps an order until the worker answers, so a longer one is answered even while its call runs.
_LARGE_ORDER_BYTES = 32 * 1024
_SIGNAL_SPREAD_SECONDS = 0.25


class Worker:
    def __init__(self, number: int) -> None:
        task, job, node = (os.environ[f"FAIRGRANT_{name}"] for name in ("TASK", "JOB", "NODE"))
        self._place = f"task {task} of job {job} on {node}"
        self._log = f"fairgrant logs {job} --task {task}"
        self._signals = SignalWaiter()
        self._link = Link(number, self._signals)
        self._child = Child(self._place)
        self._setup = b""

    def serve(self) -> int:
        """Carry out orders until there are no more. Returns the exit status."""
        report = self._report("new")
        while report.state not in ("unfit", "leaving"):
            order = self._link.ask(report)
            del report  # Values are let go at once, since they count against the next call's memory.
            if order is None or self._signals.stopping:
                report = self._report("leaving")
            elif order.kind == "quit":
                self._child.close()
                return 0
            elif order.kind == "setup":
                self._setup = order.payload
                report = self._set_up()
            elif self._child.has_ended():
                report = self._replace_child()
            else:
                size, is_large = order.size, len(order.payload) >= _LARGE_ORDER_BYTES
                self._child.begin(order.payload, size)
                del order
                report = self._watch(size, is_large)
        self._link.tell(report)
        return 1 if report.state == "unfit" else 128 + signal.SIGTERM

    def _set_up(self) -> wire.Report:
        self._child.begin(self._setup, 1)
        outcomes: list[bytes] = []
        while not outcomes and not self._child.has_ended():
            outcomes = self._wait(None)
        if self._is_stopping():
            return self._report("leaving")
        (outcome,) = outcomes or self._child.outcomes() or [self._crash("the initializer")]
        return self._report("ready") if outcome.startswith(wire.VALUE) else self._report("unfit", [outcome])

    def _replace_child(self, outcomes: Sequence[bytes] = ()) -> wire.Report:
        """Report and give back the other calls first, since the initializer may take long."""
        self._link.tell(self._report("busy", outcomes))
        self._child.close()
        self._child = Child(self._place)
        return self._set_up()

    def _watch(self, size: int, is_large: bool) -> wire.Report:
        child, began = self._child, time.monotonic()
        reached, told = size, 0  # calls not taken back, and those of them that the client has heard of
        outcomes: list[bytes] = []
        due = began + wire.SLICE_SECONDS if size > 1 or is_large else None
        while told + len(outcomes) < reached and not child.has_ended():
            if due is None or time.monotonic() < due:
                outcomes += self._wait(None if due is None else max(due - time.monotonic(), 0))
                continue
            reached -= child.take_back()
            outcomes += child.outcomes()
            if kept := reached - told - len(outcomes):
                self._link.tell(self._report("busy", outcomes, kept))
                told, outcomes = told + len(outcomes), []
                # Two are kept if the child was passing from one to the next.
                due = time.monotonic() + wire.SLICE_SECONDS if kept > 1 else None
        outcomes += child.outcomes()
        is_cut_short = told + len(outcomes) < reached - child.take_back()
        if self._is_stopping():
            return self._report("leaving", outcomes, kept=int(is_cut_short))
        if is_cut_short:
            return self._replace_child([*outcomes, self._crash("the call")])
        return self._report("ready", outcomes)._replace(seconds_each=(time.monotonic() - began) / reached)

    def _report(self, state: wire.State, outcomes: Sequence[bytes] = (), kept: int = 0) -> wire.Report:
        return wire.Report(self._link.seen, state, outcomes, kept)

    def _wait(self, timeout: float | None) -> list[bytes]:
        return self._child.outcomes() if self._signals.wait([self._child.output], timeout) else []

    def _is_stopping(self) -> bool:
        if self._child.status == -signal.SIGTERM:
            # The agent signals one process after another, and the child may have been first.
            deadline = time.monotonic() + _SIGNAL_SPREAD_SECONDS
            while not self._signals.stopping and (left := deadline - time.monotonic()) > 0:
                self._signals.wait([], left)
        return self._signals.stopping

    def _crash(self, what: str) -> bytes:
        end = f"the process that ran {what} {self._child.describe_end()}"
        return wire.CRASH + f"{end}, in {self._place}; see `{self._log}`".encode()


def main(number: int, wire_version: int, their_cloudpickle: str) -> None:
    if wire_version != wire.VERSION:
        sys.exit(f"{sys.executable} has another version of Fairgrant than the client; install the same one")
    if cloudpickle.__version__.partition(".")[0] != their_cloudpickle.partition(".")[0]:
        sys.exit(
            f"the client has cloudpickle {their_cloudpickle} and {sys.executable} has "
            f"{cloudpickle.__version__}; install the same in both"
        )
    with suppress(JobEnded):
        sys.exit(Worker(number).serve())
