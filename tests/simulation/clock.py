"""An event loop on virtual time, on which threads are mere delays."""

import asyncio
import contextlib
import contextvars
import sys
import time
from types import SimpleNamespace
from unittest import mock

# The server process that a task belongs to, and dies with.
HOST = contextvars.ContextVar("host", default=None)


class Clock(asyncio.BaseEventLoop):
    def __init__(self):
        super().__init__()
        self.now = 0.0
        self._selector = self

    def time(self):
        return self.now

    def select(self, timeout):
        self.now += timeout
        return ()

    def _process_events(self, events):
        pass

    def create_task(self, coroutine, **options):
        task = super().create_task(coroutine, **options)
        if host := (options.get("context") or contextvars.copy_context()).get(HOST):
            host.adopt(task)
        return task

    def run_in_executor(self, _executor, work, *arguments):
        """The work happens at one instant, and other things happen before and after it."""
        host, future = HOST.get(), self.create_future()

        def settle(how, value):
            if host.is_up and not future.done():
                how(value)

        def perform():
            if host.is_up:
                try:
                    outcome = future.set_result, work(*arguments)
                except Exception as error:
                    outcome = future.set_exception, error
                self.call_later(host.disk_delay(), settle, *outcome)

        self.call_later(host.disk_delay(), perform)
        return future


@contextlib.contextmanager
def virtual_time(now):
    """Have the product read `now()`. Agents and servers get clocks that are set far apart."""
    with contextlib.ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            if name.startswith("fairgrant."):
                ahead = 7e5 if name.startswith("fairgrant.agent") else 0
                fake = SimpleNamespace(
                    monotonic=lambda ahead=ahead: now() + ahead,
                    time=lambda ahead=ahead: now() + 1e9 - ahead,
                    time_ns=lambda: int(now() * 1e9),
                    perf_counter=now,
                )
                if vars(module).get("time") is time:
                    stack.enter_context(mock.patch.object(module, "time", fake))
                if vars(module).get("monotonic") is time.monotonic:
                    stack.enter_context(mock.patch.object(module, "monotonic", fake.monotonic))
        yield
