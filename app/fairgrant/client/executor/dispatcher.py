"""The threads that carry calls to the relay, reports from it, and outcomes to their futures."""

import pickle

from fairgrant.api.features import relay
from fairgrant.api.limits import MIB
from fairgrant.client.executor import pickling, wire
from fairgrant.client.executor.pool import Call, Outcome, Pool, Worker
from fairgrant.client.transport import PREFIX, WAITING_PATIENCE_SECONDS, Transport, logger

_BATCH_BYTES = MIB
# Past this, calls stay unpickled in the queue, where they may share their arguments.
_UNANSWERED_BYTES = 256 * MIB


class Dispatcher:
    def __init__(self, pool: Pool, transport: Transport, job: int) -> None:
        self._pool = pool
        self._transport = transport
        self._path = f"{PREFIX}/drivers/{job}/relay"
        self._is_stopped = False

    def stop(self) -> None:
        self._is_stopped = True
        self._pool.for_dispatcher.wake()
        self._pool.finished.put(None)

    def send(self) -> None:
        pool = self._pool
        while not self._is_stopped:
            if messages := self._collect():
                self._transport.send(
                    "POST", self._path, relay.pack(messages), patience=WAITING_PATIENCE_SECONDS
                )
            else:
                pool.for_dispatcher.wait()

    def receive(self) -> None:
        cursor = ""
        while not self._is_stopped:
            query = {"cursor": cursor, "wait": relay.HOLD_SECONDS}
            reply = self._transport.send("GET", self._path, query=query, patience=WAITING_PATIENCE_SECONDS)
            before, cursor = cursor, reply.headers[relay.CURSOR_HEADER]
            if relay.relay_of(before) != relay.relay_of(cursor):
                self._pool.send_again()
            for message in relay.unpack(reply.content):
                self._pool.take_message(message)

    def deliver(self) -> None:
        """On a thread of its own, so that callbacks may take their time, and cancel other calls."""
        while (batch := self._pool.finished.get()) is not None:
            for call, outcome in batch:
                _resolve(call, outcome)
            batch = call = outcome = None  # type: ignore[assignment]

    def _collect(self) -> list[relay.Message]:
        """One request's worth, with at most one message for each worker."""
        pool, messages, size = self._pool, list[relay.Message](), 0
        while size < relay.PART_BYTES and len(messages) < relay.BODY_MESSAGES:
            if message := pool.next_message():
                messages.append(message)
                size += len(message.data)
            elif pool.unanswered_bytes() < _UNANSWERED_BYTES and (batch := pool.lend()):
                self._pack(*batch)
            else:
                break
        return messages

    def _pack(self, worker: Worker, calls: list[Call]) -> None:
        packed: list[tuple[bytes, bytes]] = []
        refused: dict[Call, Outcome] = {}
        functions: dict[int, bytes] = {}
        size = 0
        for call in calls:
            if size >= _BATCH_BYTES or (work := call._work) is None:
                break
            function, arguments = work
            try:
                if id(function) not in functions:
                    functions[id(function)] = pickling.dump(function)
                    size += len(functions[id(function)])
                pickled = arguments if isinstance(arguments, bytes) else pickling.dump_arguments(*arguments)
                packed.append((functions[id(function)], pickled))
                size += len(pickled)
            except Exception as error:
                error.add_note("The call cannot be pickled, so it was not run.")
                refused[call] = error
        parts = wire.cut(wire.Order("calls", len(packed), pickle.dumps(packed, 5)))
        self._pool.dispatch(worker, calls, len(packed), parts, refused)


def _resolve(call: Call, outcome: Outcome) -> None:
    value, error = pickling.load_outcome(outcome) if isinstance(outcome, bytes) else (None, outcome)
    # A callback may raise what Future lets through, such as SystemExit, and other calls must not suffer.
    try:
        if error is None:
            call.set_result(value)
        else:
            call.set_exception(error)
    except BaseException:
        logger.exception("A callback of %r failed.", call)
