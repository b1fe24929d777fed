"""A set of task indexes kept as ranges, so that a million waiting tasks cost one entry."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence


class Ranges:
    __slots__ = ("_size", "spans")

    def __init__(self, spans: Iterable[Sequence[int]] = ()) -> None:
        # Sorted, apart from each other, and half open.
        self.spans: list[tuple[int, int]] = []
        self._size = 0
        for start, stop in spans:
            self.add(start, stop)

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[int]:
        for start, stop in self.spans:
            yield from range(start, stop)

    def __contains__(self, index: int) -> bool:
        place = self._after(index)
        return place > 0 and index < self.spans[place - 1][1]

    def __repr__(self) -> str:
        return f"Ranges({self.spans})"

    def add(self, start: int, stop: int) -> None:
        if start >= stop:
            return
        if not self.spans or self.spans[-1][1] < start:
            self.spans.append((start, stop))
            self._size += stop - start
            return
        first = last = self._after(start)
        if first and self.spans[first - 1][1] >= start:
            first -= 1
        while last < len(self.spans) and self.spans[last][0] <= stop:
            last += 1
        for low, high in self.spans[first:last]:
            start, stop = min(start, low), max(stop, high)
            self._size -= high - low
        self.spans[first:last] = [(start, stop)]
        self._size += stop - start

    def update(self, other: "Ranges") -> None:
        for start, stop in other.spans:
            self.add(start, stop)

    def discard(self, index: int) -> bool:
        """Remove an index, and say whether it was there."""
        place = self._after(index) - 1
        if place < 0 or index >= self.spans[place][1]:
            return False
        start, stop = self.spans[place]
        self.spans[place : place + 1] = [(a, b) for a, b in ((start, index), (index + 1, stop)) if a < b]
        self._size -= 1
        return True

    def pop(self) -> int:
        """Remove and return the lowest index."""
        index = self.spans[0][0]
        self.discard(index)
        return index

    def take(self, count: int) -> "Ranges":
        """Remove and return up to `count` of the lowest indexes."""
        taken = Ranges()
        while self.spans and len(taken) < count:
            start, stop = self.spans[0]
            cut = min(stop, start + count - len(taken))
            taken.add(start, cut)
            self.spans[:1] = [(cut, stop)] if cut < stop else []
        self._size -= len(taken)
        return taken

    def complement(self, size: int) -> "Ranges":
        edges = [0, *(edge for span in self.spans for edge in span), size]
        return Ranges(zip(edges[::2], edges[1::2], strict=True))

    def _after(self, index: int) -> int:
        return bisect_right(self.spans, (index + 1, -1))
