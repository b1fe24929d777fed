"""The process that runs a worker's calls, and its parent's handle on it.

Before each call of a batch but the first, the child takes a ticket from a pipe. The parent takes calls back
by emptying that pipe, which works whatever the running call does with the GIL.
"""

import os
import pickle
import signal
import struct
import sys
from contextlib import suppress
from typing import BinaryIO, NoReturn

from fairgrant.client.executor import pickling, wire

_SIZE = struct.Struct("=Q")
_READ_BYTES = 1 << 20


class Child:
    def __init__(self, place: str) -> None:
        orders, self._orders = os.pipe()
        self.output, output = os.pipe()
        self._tickets, self._ticket_writer = os.pipe()
        os.set_blocking(self._tickets, False)
        os.set_blocking(self.output, False)
        self.status: int | None = None
        self._unread = bytearray()
        self._pid = os.fork()
        if not self._pid:
            for unused in (self._orders, self.output, self._ticket_writer):
                os.close(unused)
            _serve(open(orders, "rb"), open(output, "wb"), self._tickets, place)  # noqa: SIM115
        os.close(orders)
        os.close(output)

    def begin(self, payload: bytes, calls: int) -> None:
        os.write(self._ticket_writer, bytes(calls - 1))
        # If it has died, its status tells.
        with suppress(BrokenPipeError), open(self._orders, "wb", closefd=False) as orders:
            _write(orders, payload)

    def take_back(self) -> int:
        """Withdraw the calls that it has not reached, and say how many they are."""
        try:
            return len(os.read(self._tickets, _READ_BYTES))
        except BlockingIOError:
            return 0

    def outcomes(self) -> list[bytes]:
        """Those that have come since the last look."""
        unread, found, place = self._unread, [], 0
        with suppress(BlockingIOError):
            while data := os.read(self.output, _READ_BYTES):
                unread += data
        while (start := place + _SIZE.size) <= len(unread):
            end = start + _SIZE.unpack_from(unread, place)[0]
            if end > len(unread):
                break
            found.append(bytes(memoryview(unread)[start:end]))
            place = end
        del unread[:place]
        return found

    def has_ended(self) -> bool:
        if self.status is None:
            pid, status = os.waitpid(self._pid, os.WNOHANG)
            self.status = os.waitstatus_to_exitcode(status) if pid else None
        return self.status is not None

    def close(self) -> None:
        """Let it exit, then end what it has left behind, which its successor must not compete with."""
        os.close(self._orders)
        if self.status is None:
            os.waitpid(self._pid, 0)
        else:
            with suppress(ProcessLookupError):
                os.killpg(self._pid, signal.SIGKILL)
        for pipe in (self.output, self._tickets, self._ticket_writer):
            os.close(pipe)

    def describe_end(self) -> str:
        assert self.status is not None
        if self.status >= 0:
            return f"exited with code {self.status}"
        return f"was killed by signal {-self.status} ({signal.strsignal(-self.status)})"


def _serve(orders: BinaryIO, output: BinaryIO, tickets: int, place: str) -> NoReturn:
    os.setpgid(0, 0)
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGTERM, signal.SIGCHLD):
        signal.signal(number, signal.SIG_DFL)
    runner = _Runner(place)
    if setup := _read(orders):
        _write(output, runner.set_up(setup))
    while calls := _read_calls(orders):
        while True:
            outcome = runner.run(calls)
            # Before the outcome is out, or the ticket might be one of the next batch.
            goes_on = bool(calls) and _take_ticket(tickets)
            _write(output, outcome)
            del outcome
            if not goes_on:
                break
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(wire.EXIT_SECONDS)
    sys.exit()


class _Runner:
    def __init__(self, place: str) -> None:
        self._place = place
        self._globals = pickling.main_globals()
        self._own: list[str] = []  # the initializer's globals, which the client's copies must not replace

    def set_up(self, setup: bytes) -> bytes:
        folders, function, arguments = pickle.loads(setup)
        sys.path[:0] = map(os.path.abspath, folders)
        self._globals.clear()
        self._globals.update(__name__="__main__", __doc__=None, __package__=None, __spec__=None)
        outcome = self.run([(function, arguments)], is_initializer=True)
        self._own = [name for name in self._globals if not name.startswith("__")]
        return outcome

    def run(self, calls: list[tuple[bytes, bytes]], is_initializer: bool = False) -> bytes:
        """Run the last call, taking it off the list so that its bytes are freed before it starts."""
        note = "The worker cannot unpickle the call. Modules that it names must be importable on the node."
        try:
            own = {name: self._globals[name] for name in self._own if name in self._globals}
            try:
                call, (args, kwargs) = map(pickle.loads, calls.pop())
            finally:
                self._globals.update(own)
            note = ""
            value = call(*args, **kwargs)
            note = "The call ran, but its result cannot be pickled."
            return pickling.value_outcome(None if is_initializer else value)
        except BaseException as error:
            if note:
                error.add_note(note)
            return pickling.error_outcome(error, self._place)


def _take_ticket(tickets: int) -> bool:
    try:
        return bool(os.read(tickets, 1))
    except BlockingIOError:
        return False


def _read_calls(orders: BinaryIO) -> list[tuple[bytes, bytes]]:
    """Last first."""
    payload = _read(orders)
    return pickle.loads(payload)[::-1] if payload else []


def _read(pipe: BinaryIO) -> bytes:
    header = pipe.read(_SIZE.size)
    return header and pipe.read(_SIZE.unpack(header)[0])


def _write(pipe: BinaryIO, data: bytes) -> None:
    pipe.write(_SIZE.pack(len(data)))
    pipe.write(data)
    pipe.flush()
