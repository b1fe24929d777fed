"""The waiting line as a tree: queues, users within a leaf, lanes of like requests, jobs, requests.

Each branch keeps its waiting children sorted. A change only marks the path above it, and the next look
re-sorts what was marked, so the cost of a grant follows the depth of the tree and not its size.
"""

from bisect import bisect_left, insort
from collections.abc import Iterator
from operator import itemgetter
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fairgrant.core.jobs import Request

Key = tuple[Any, ...]
_key = itemgetter(0)


class Twig:
    """Anything that can stand in the line."""

    __slots__ = ("above", "key", "parked")

    def __init__(self, above: "Branch | None") -> None:
        self.above = above
        self.key: Key | None = None
        # Set aside for the rest of a round, because nothing here can be granted.
        self.parked = False

    def touch(self) -> None:
        twig = self
        while (above := twig.above) is not None and twig not in above.stale:
            above.stale[twig] = None
            twig = above

    def refresh(self) -> "Request | None":
        """Bring the order up to date, and give the request that is next here."""
        raise NotImplementedError


class Branch(Twig):
    __slots__ = ("ranked", "stale")

    def __init__(self, above: "Branch | None") -> None:
        super().__init__(above)
        self.ranked: list[tuple[Key, Twig, Request]] = []
        self.stale: dict[Twig, None] = {}

    def rank(self, child: Any, head: "Request") -> Key:
        """A key that no sibling shares. By default a child stands where its first request does."""
        return head.order

    def drop(self, child: Twig) -> None:
        self._unrank(child)
        self.stale.pop(child, None)
        self.touch()

    def _unrank(self, child: Twig) -> None:
        if child.key is not None:
            # Most changes are to the child that has just been served.
            ranked = self.ranked
            del ranked[0 if ranked[0][1] is child else bisect_left(ranked, child.key, key=_key)]
            child.key = None

    def refresh(self) -> "Request | None":
        if self.stale:
            for child in self.stale:
                self._unrank(child)
            for child in self.stale:
                head = child.refresh()
                if head is not None and not child.parked:
                    child.key = self.rank(child, head)
                    insort(self.ranked, (child.key, child, head), key=_key)
            self.stale.clear()
        return self.ranked[0][2] if self.ranked else None

    def heads(self) -> Iterator["Request"]:
        """The first request of each lane below, as last sorted."""
        for _, child, _ in self.ranked:
            if isinstance(child, Branch):
                yield from child.heads()
