"""Executors that outlast a call of `Parallel`, so that the next one finds its workers warm."""

import inspect
import math
import os
import threading
from collections.abc import Hashable, Mapping
from typing import Any
from weakref import WeakSet

from fairgrant.api.units import parse_duration
from fairgrant.client.executor import pickling
from fairgrant.client.executor.executor import Executor
from fairgrant.connection.local import find_server

_IDLE_SECONDS = inspect.signature(Executor).parameters["idle_timeout"].default

# Reentrant, since joblib also ends a call when its generator is collected.
_lock = threading.RLock()
_spare: dict[Hashable, tuple[Executor, threading.Timer]] = {}
_lent: "WeakSet[Executor]" = WeakSet()


class Lease:
    """An Executor that one `Parallel` has to itself, so that stopping it harms no other."""

    def __init__(self, key: Hashable, executor: Executor, idle_seconds: float) -> None:
        self.executor = executor
        self._key = key
        self._idle_seconds = min(idle_seconds, threading.TIMEOUT_MAX)

    def abort(self) -> None:
        with _lock:
            _lent.discard(self.executor)
        self.executor._run.abort()

    def give_back(self) -> None:
        """Its job ends once its workers have been idle for long enough to leave."""
        timer = threading.Timer(self._idle_seconds, self._expire)
        timer.daemon = True
        with _lock:
            _lent.discard(self.executor)
            # Idle workers must not hold slots that this program's other calls are waiting for.
            if self._key in _spare or any(other._run.pool.unfinished for other in _lent):
                self.executor.shutdown(wait=False)
            else:
                _spare[self._key] = self.executor, timer
                timer.start()

    def _expire(self) -> None:
        with _lock:
            if _spare.get(self._key) == (self.executor, threading.current_thread()):
                del _spare[self._key]
                self.executor.shutdown(wait=False)


def borrow(options: Mapping[str, Any]) -> Lease:
    rest = sorted((name, value) for name, value in options.items() if name != "client")
    server = options.get("client") or repr(find_server(None, None, "admin"))
    key = os.getpid(), os.getcwd(), server, pickling.dump(rest)
    executor = None
    with _lock:
        while _spare:
            spare_key, (spare, timer) = _spare.popitem()
            timer.cancel()
            if spare_key == key and not spare._run.pool.failure:
                executor = spare
            elif spare._run.pid == os.getpid():
                spare.shutdown(wait=False)
    executor = executor or Executor(**options)
    with _lock:
        _lent.add(executor)
    idle = options.get("idle_timeout", _IDLE_SECONDS)
    return Lease(key, executor, idle if idle == math.inf else parse_duration(idle))
