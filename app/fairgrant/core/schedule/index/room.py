"""What could still start in this round, so that it need not visit the work that could not.

Room only shrinks during a round, and reservations only grow, so a kind that is shut out stays so.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

from fairgrant.core.model import Cluster, Kind
from fairgrant.core.schedule.reservations import Reservations


class _Window(NamedTuple):
    until: float  # a task whose time limit runs out by then could start
    endless: bool  # a task with no time limit could too


_SHUT = _Window(-math.inf, False)
_WIDE = _Window(math.inf, True)


class FreeRoom:
    def __init__(self, cluster: Cluster, reservations: Reservations) -> None:
        self._cluster = cluster
        self._reservations = reservations
        self._found: dict[Kind, _Window] = {}
        self._version = reservations.version

    def admits(self, kind: Kind, time_limits: Collection[float]) -> bool:
        """Whether any node has room for a slot of this kind with one of these limits. None is infinity."""
        if self._version != self._reservations.version:
            self._version = self._reservations.version
            self._found = {other: window for other, window in self._found.items() if window is _SHUT}
        window = self._found.get(kind)
        if window is None:
            window = self._found[kind] = self._find(kind)
        if window is _SHUT or window is _WIDE:
            return window is _WIDE
        soonest_end = self._cluster.now + min(time_limits)
        return soonest_end <= window.until or (window.endless and math.inf in time_limits)

    def is_shut(self, kind: Kind) -> bool:
        return self._found.get(kind) is _SHUT

    def _find(self, kind: Kind) -> _Window:
        cluster = self._cluster
        if kind.gang:
            return _WIDE if cluster.nodes.has_room(kind) else _SHUT
        until, endless = _SHUT
        for node in cluster.nodes.with_room(kind):
            reserved_at = self._reservations.open_until(node, kind.shape)
            ends_at = math.inf if node.ends_at is None else node.ends_at
            until, endless = max(until, min(reserved_at, ends_at)), endless or reserved_at == math.inf
            if until == math.inf:
                return _WIDE
        return _Window(until, endless) if until > cluster.now or endless else _SHUT
