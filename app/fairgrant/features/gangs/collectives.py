"""The steps of one incarnation, and the values posted in them. A value is written once, and reads keep it."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, field

from fairgrant.api.features import gangs
from fairgrant.api.units import format_size
from fairgrant.features.gangs import store
from fairgrant.features.gangs.journal import Journal
from fairgrant.features.gangs.models import Call, InStep
from fairgrant.server.problems import Problem

_NOTHING: gangs.Value = {"encoding": "json", "text": "null"}


class Mismatch(Exception):
    """Members disagree about what the gang is doing, so it cannot go on."""


@dataclass(slots=True)
class Slot:
    """Where the calls of one collective, or one message, meet."""

    operation: str
    opened_by: int
    values: dict[int, gangs.Value] = field(default_factory=dict)
    size: int = 0


class Collectives:
    def __init__(self, journal: Journal, key: store.Key, size: int, exited: Set[int]) -> None:
        self._journal = journal
        self._key = key
        self._size = size
        self._exited = exited
        # By channel: each member's next step, and the slots of the steps that some member has yet to retire.
        self._positions: dict[str, list[int]] = {}
        self._steps: dict[str, dict[int, dict[str, Slot]]] = {}
        self._held = [0] * size

    def restore(self, stored: store.Stored) -> None:
        for row in stored.positions:
            self._channel(row.channel)[row.rank] = row.step
        for row in stored.values:
            self._channel(row.channel)
            slots = self._steps[row.channel].setdefault(row.step, {})
            slot = slots.setdefault(row.slot, Slot(row.operation, row.rank))
            self._keep(slot, row.rank, {"encoding": row.encoding, "text": row.content.decode()})

    def next_steps(self, rank: int) -> dict[str, int]:
        return {channel: steps[rank] for channel, steps in self._positions.items()}

    def has_retired(self, rank: int, place: InStep) -> bool:
        return self._positions[place.channel][rank] > place.step

    def open(self, call: Call) -> Slot:
        if self._position(call) > call.step:
            raise Problem(410, "step_retired", f"{where(call)} is retired, and cannot be used again")
        operation = _operation(call)
        slots = self._steps[call.channel].setdefault(call.step, {})
        slot = slots.setdefault(_slot_name(call), Slot(operation, call.rank))
        if slot.operation != operation:
            raise Mismatch(
                f"it called {operation} where rank {slot.opened_by} called {slot.operation}, "
                f"in {where(call)}; every member must make a step's collective calls in one order"
            )
        return slot

    def laggards(self, call: Call, slot: Slot) -> list[int]:
        """The members that must retire earlier steps before the caller has room for its value."""
        cost = _cost(call.value or _NOTHING)
        if not call.posts or call.rank in slot.values or self._held[call.rank] + cost <= gangs.HELD_BYTES:
            return []
        behind: set[int] = set()
        for channel, steps in self._steps.items():
            positions = self._positions[channel]
            ours = (
                n for n, slots in steps.items() if any(call.rank in each.values for each in slots.values())
            )
            oldest = next(ours, None)
            if oldest is not None and oldest < positions[call.rank]:
                behind |= {rank for rank, step in enumerate(positions) if step <= oldest} - self._exited
        if not behind:
            limit = format_size(gangs.HELD_BYTES)
            raise Problem(413, "too_large", f"a member's open steps hold up to {limit}; use more steps")
        return sorted(behind)

    def post(self, call: Call, slot: Slot) -> bool:
        """Whether that completes the slot."""
        value = call.value or _NOTHING
        if call.rank in slot.values:
            if slot.values[call.rank] != value:
                raise Mismatch(f"it gave two values to one {slot.operation} in {where(call)}; join only once")
            return False
        if slot.size + gangs.size_of(value) > gangs.GATHERED_BYTES:
            limit = format_size(gangs.GATHERED_BYTES)
            raise Problem(413, "too_large", f"one {call.operation} carries up to {limit}; use the framework")
        self._keep(slot, call.rank, value)
        self._journal.writes.insert(
            store.values,
            self._key,
            channel=call.channel,
            step=call.step,
            slot=_slot_name(call),
            rank=call.rank,
            operation=slot.operation,
            encoding=value["encoding"],
            content=value["text"].encode(),
        )
        return call.peer is not None or len(slot.values) == self._size

    def sources(self, call: Call) -> Sequence[int]:
        """The members whose values the call waits for."""
        if call.peer is None:
            return range(self._size)
        return () if call.posts else (call.peer,)

    def retire(self, place: InStep) -> bool:
        """Whether any waiter may be affected."""
        if self._position(place) > place.step:
            return False
        self._positions[place.channel][place.rank] += 1
        self._journal.writes.advance(self._key, place.channel, place.rank, place.step + 1)
        slots = self._steps[place.channel].get(place.step, {}).values()
        is_awaited = any(place.rank not in slot.values for slot in slots)
        return self._free(place.channel) or is_awaited

    def free_all(self) -> None:
        """Call when a member has exited, since it will retire nothing more."""
        for channel in self._steps:
            self._free(channel)

    def _free(self, channel: str) -> bool:
        steps = self._steps[channel]
        alive = (step for rank, step in enumerate(self._positions[channel]) if rank not in self._exited)
        lowest = min(alive, default=0)
        retired = [number for number in steps if number < lowest]
        for number in retired:
            for slot in steps.pop(number).values():
                for rank, value in slot.values.items():
                    self._held[rank] -= _cost(value)
            self._journal.writes.free(self._key, channel, number)
        return bool(retired)

    def _position(self, place: InStep) -> int:
        position = self._channel(place.channel)[place.rank]
        if place.step > position:
            raise Problem(
                409, "step_ahead", f"rank {place.rank} must retire step {position} before {where(place)}"
            )
        return position

    def _channel(self, name: str) -> list[int]:
        if name not in self._positions:
            if len(self._positions) >= gangs.CHANNELS:
                raise Problem.invalid(("channel", f"a gang has up to {gangs.CHANNELS}; use one again"))
            self._positions[name], self._steps[name] = [0] * self._size, {}
        return self._positions[name]

    def _keep(self, slot: Slot, rank: int, value: gangs.Value) -> None:
        slot.values[rank] = value
        slot.size += gangs.size_of(value)
        self._held[rank] += _cost(value)


def where(place: InStep) -> str:
    return f"step {place.step} of the channel {place.channel}"


def _slot_name(call: Call) -> str:
    if call.operation not in ("send", "recv"):
        return str(call.number)
    sender, receiver = (call.rank, call.peer) if call.posts else (call.peer, call.rank)
    return f"{call.number} {sender} {receiver} {call.key}"


def _operation(call: Call) -> str:
    if call.operation in ("send", "recv"):
        return f"message {call.key!r}"
    details = {"broadcast": f" from rank {call.peer}", "allreduce": f" by {call.reduction}"}
    return call.operation + details.get(call.operation, "")


def _cost(value: gangs.Value) -> int:
    return max(gangs.size_of(value), gangs.SMALLEST_BYTES)
