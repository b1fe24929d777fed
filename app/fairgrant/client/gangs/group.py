"""A member's view of its gang."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import TracebackType
from typing import Self

from fairgrant.api.features.gangs import GroupInfo
from fairgrant.client.errors import Refused
from fairgrant.client.gangs.connection import GangConnection
from fairgrant.client.gangs.step import Step, Timeout, seconds


@dataclass(frozen=True, slots=True)
class Member:
    """One task of a gang: its `rank`, `local_rank`, `node`, `address`, `port` and `devices`."""

    rank: int
    local_rank: int
    node: str
    address: str
    port: int  # reserved for this member to listen on
    devices: tuple[str, ...]  # its GPUs, as CUDA_VISIBLE_DEVICES names them on its node


class Group:
    """Made by `join`. An exception that leaves its `with` block aborts the gang."""

    def __init__(self, connection: GangConnection, timeout: float) -> None:
        info: GroupInfo = connection.get()
        peers = info["members"]
        first_on = {peer["node"]: rank for rank, peer in reversed(list(enumerate(peers)))}
        self.members = tuple(
            Member(
                rank, rank - first_on[it["node"]], it["node"], it["address"], it["port"], (*it["devices"],)
            )
            for rank, it in enumerate(peers)
        )
        me = self.members[connection.rank]
        self.rank, self.size = me.rank, len(peers)
        self.local_rank, self.local_size = me.local_rank, sum(peer["node"] == me.node for peer in peers)
        self.devices = me.devices
        self.incarnation = connection.attempt
        self._connection = connection
        self._timeout = timeout
        self._next_steps = info["steps"]
        self._open: dict[str, Step] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._connection.abort_for(error)
        self.close()

    @contextmanager
    def step(self, channel: str = "default") -> Iterator[Step]:
        """The channel's next step. Leaving the block retires it; an exception aborts the gang instead.

        Channels count their steps apart, so give each thread its own.
        """
        step = Step(self._connection, channel, self._next_steps.get(channel, 0), self._timeout)
        if self._open.setdefault(channel, step) is not step:
            raise Refused(f"a step of the channel {channel!r} is open; leave it, or use another channel")
        has_failed = False
        try:
            yield step
        except BaseException as error:
            has_failed = self._connection.abort_for(error)
            raise
        finally:
            self._next_steps[channel] = step.id + 1
            try:
                if not has_failed:
                    self._connection.post("/retire", {"channel": channel, "step": step.id})
            finally:
                del self._open[channel]

    def abort(self, message: str) -> None:
        """Fail the gang: every waiter wakes with the first cause, and every member is stopped."""
        self._connection.abort(str(message))

    def xgboost_args(self) -> dict[str, str | int]:
        """The keywords for `xgboost.collective.CommunicatorContext`."""
        arguments: dict[str, str | int] = json.loads(os.environ["FAIRGRANT_XGBOOST"])
        if not arguments:
            raise Refused("this gang has no tracker; submit it with --tracker xgboost", "no_tracker")
        return arguments

    def close(self) -> None:
        self._connection.close()


def join(timeout: Timeout = "30m") -> Group:
    """The gang that this process is a member of. `timeout` is how long each collective may wait."""
    return Group(GangConnection(), seconds(timeout))
