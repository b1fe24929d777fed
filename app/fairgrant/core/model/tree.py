"""The waiting line as a tree: queues, users within a leaf, kinds of request, jobs, requests.

Each group keeps its waiting children sorted. A change only marks the path above it, and the next look
re-sorts what was marked, so the cost of a grant follows the depth of the tree and not its size.
"""

from bisect import bisect_left, insort
from collections.abc import Iterator
from operator import itemgetter
from typing import Any, Generic, TypeVar

Key = tuple[Any, ...]
Head = TypeVar("Head")  # what stands in the line: a request

_key = itemgetter(0)


class Entry(Generic[Head]):
    """Anything that can stand in the line."""

    __slots__ = ("above", "key", "skipped")

    def __init__(self, above: "Group[Head] | None") -> None:
        self.above = above
        self.key: Key | None = None
        # Set aside for the rest of a round, because nothing here can be granted.
        self.skipped = False

    def touch(self) -> None:
        entry = self
        while (above := entry.above) is not None and entry not in above.stale:
            above.stale[entry] = None
            entry = above

    def refresh(self) -> Head | None:
        """Bring the order up to date, and give the request that is next here."""
        raise NotImplementedError


class Group(Entry[Head]):
    __slots__ = ("ranked", "stale")

    def __init__(self, above: "Group[Head] | None") -> None:
        super().__init__(above)
        self.ranked: list[tuple[Key, Entry[Head], Head]] = []
        self.stale: dict[Entry[Head], None] = {}

    def rank(self, child: Any, head: Head) -> Key:
        """A key that no sibling shares."""
        raise NotImplementedError

    def drop(self, child: Entry[Head]) -> None:
        self._unrank(child)
        self.stale.pop(child, None)
        self.touch()

    def _unrank(self, child: Entry[Head]) -> None:
        if child.key is not None:
            # Most changes are to the child that has just been served.
            ranked = self.ranked
            del ranked[0 if ranked[0][1] is child else bisect_left(ranked, child.key, key=_key)]
            child.key = None

    def refresh(self) -> Head | None:
        if self.stale:
            for child in self.stale:
                self._unrank(child)
            for child in self.stale:
                head = child.refresh()
                if head is not None and not child.skipped:
                    child.key = self.rank(child, head)
                    insort(self.ranked, (child.key, child, head), key=_key)
            self.stale.clear()
        return self.ranked[0][2] if self.ranked else None

    def heads(self) -> Iterator[Head]:
        """The first request of each group below, as last sorted."""
        for _, child, _ in self.ranked:
            if isinstance(child, Group):
                yield from child.heads()
