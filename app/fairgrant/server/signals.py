"""Waking held requests when what they wait for may have changed."""

import asyncio
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress


class Listener:
    def __init__(self, signals: "Signals") -> None:
        self._signals = signals
        self.event = asyncio.Event()

    async def wait(self, until: float) -> bool:
        """Wait for a signal sent since the last wait. False once the event loop's clock passes `until`."""
        if not self._signals.closing:
            with suppress(TimeoutError):
                async with asyncio.timeout_at(until):
                    await self.event.wait()
        woken = self.event.is_set() and not self._signals.closing
        self.event.clear()
        return woken


class Signals:
    def __init__(self) -> None:
        self.closing = False
        self._listeners: dict[tuple[Hashable, ...], dict[Listener, None]] = {}

    @contextmanager
    def listen(self, *key: Hashable) -> Iterator[Listener]:
        """Start listening before looking, so that no change falls in between."""
        listener = Listener(self)
        self._listeners.setdefault(key, {})[listener] = None
        try:
            yield listener
        finally:
            del self._listeners[key][listener]
            if not self._listeners[key]:
                del self._listeners[key]

    def send(self, *key: Hashable) -> None:
        for listener in self._listeners.get(key, ()):
            listener.event.set()

    def send_all(self) -> None:
        for key in self._listeners:
            self.send(*key)

    def close(self) -> None:
        self.closing = True
        self.send_all()


def after(seconds: float) -> float:
    return asyncio.get_running_loop().time() + seconds


async def sleep_unless(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)
