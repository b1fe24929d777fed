"""One member's connection to the server."""

import os
import signal
import threading
import traceback
from contextlib import suppress
from typing import Any

from fairgrant.client.errors import FairgrantError, Refused
from fairgrant.client.transport import WAITING_PATIENCE_SECONDS, Transport
from fairgrant.connection.local import find_server

_ABORT_PATIENCE_SECONDS = 5.0


class Aborted(FairgrantError):
    """This incarnation of the gang is over, or is being stopped. `detail` is the first cause."""


class GangConnection:
    def __init__(self) -> None:
        env = os.environ
        if "FAIRGRANT_RANK" not in env:
            raise Refused("this process is not in a gang; submit it with --gang --count N", "not_in_gang")
        self.rank = int(env["FAIRGRANT_RANK"])
        self.attempt = int(env["FAIRGRANT_ATTEMPT"])
        self._identity = {"stage": env["FAIRGRANT_STAGE"], "attempt": self.attempt, "rank": self.rank}
        self._route = f"/jobs/{env['FAIRGRANT_JOB']}/gang"
        target = find_server(env["FAIRGRANT_URL"], env["FAIRGRANT_TASK_TOKEN"], "agent")
        # The agent reaches this address with no proxy, whatever the variables say.
        self._transport = Transport(target, WAITING_PATIENCE_SECONDS, direct=True)
        self._is_over = False

    def get(self) -> Any:
        return self._call("GET", "", None, query=self._identity)

    def post(self, path: str, body: dict[str, Any], **options: Any) -> Any:
        return self._call("POST", path, self._identity | body, **options)

    def abort(self, message: str, **options: Any) -> None:
        printable = "".join(character if character.isprintable() else " " for character in message[:1000])
        with suppress(Aborted):
            self.post("/abort", {"message": printable.strip() or "it aborted the gang"}, **options)
        self._is_over = True

    def abort_for(self, error: BaseException | None) -> bool:
        """Abort if a block is being left by a failure, and say whether it is."""
        if error is None or isinstance(error, GeneratorExit):
            return False
        if isinstance(error, SystemExit) and not error.code:
            return False
        if not self._is_over:
            _outlast_sigterm()
            # Without a server, this member's exit says the same a little later.
            with suppress(FairgrantError):
                summary = "".join(traceback.format_exception_only(error))
                self.abort(summary, patience=_ABORT_PATIENCE_SECONDS)
            self._is_over = True
        return True

    def close(self) -> None:
        self._transport.close()

    def _call(self, method: str, path: str, body: object, **options: Any) -> Any:
        try:
            return self._transport.call(method, self._route + path, body, **options)
        except Refused as refusal:
            if refusal.code not in ("aborted", "stale_incarnation"):
                raise
            self._is_over = True
            raise Aborted(refusal.detail, refusal.code, refusal.status) from None


def _outlast_sigterm() -> None:
    """The abort has every member stopped, and this one has yet to print its traceback."""
    is_main = threading.current_thread() is threading.main_thread()
    if is_main and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, lambda *_: None)
