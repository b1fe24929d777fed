"""A call, which is also its own future."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Literal, Protocol

from fairgrant.client.executor.pickling import Arguments

Work = tuple[Callable[..., Any], Arguments]


class _Pool(Protocol):
    def withdraw(self, call: "Call") -> bool: ...
    def has_started(self, call: "Call") -> bool: ...


class Call(Future[Any]):
    """A call that is *lent* is in a batch, and only its worker knows whether it has started.

    `cancel` and `running` wait to hear, which takes at most a slice. The pool's lock guards `_where`.
    """

    _where: Literal["queued", "lent", "started", "withdrawn", "cancelled"] = "queued"
    _is_unwanted = False
    _settle_by = 0.0
    _losses = 0

    def __init__(self, pool: _Pool, work: Work) -> None:
        super().__init__()
        self._pool = pool
        self._work: Work | None = work

    def __repr__(self) -> str:
        state = "cancelled" if self.cancelled() else "finished" if self.done() else "pending"
        return f"<Future {'running' if state == 'pending' and self._where == 'started' else state}>"

    def cancel(self) -> bool:
        if self._pool.withdraw(self):
            super().cancel()
            self.set_running_or_notify_cancel()
        # Another thread may have withdrawn it and not yet said so.
        return self._where == "cancelled" and super().cancel()

    def running(self) -> bool:
        return self._pool.has_started(self) and not self.done()
