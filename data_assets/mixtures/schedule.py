"""Which partition has each turn of a phase, at any position and with no history.

The partitions are halved again and again, and of any first n turns each half has its share, rounded. So a partition is
within half a turn of its share for each halving. A loader's `Mix` repeats a period in which each has a turn, which
would read a very small partition far more often than `max_epochs` allows. Saved states depend on this order.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate


class Schedule:
    def __init__(self, shares: Mapping[str, int]) -> None:
        self._names = sorted(shares)
        self._totals = [0, *accumulate(shares[name] for name in self._names)]

    def taken(self, turns: int) -> dict[str, int]:
        """How many of the first turns each partition has."""
        return dict(zip(self._names, self._taken(turns, 0, len(self._names)), strict=True))

    def runs(self, first: int, places: Sequence[int]) -> Iterator[tuple[str, int, Sequence[int]]]:
        """Deal out `places`, one for each turn from `first` on: a partition, its turns before, and its places."""
        waiting = [(0, len(self._names), first, places)]
        while waiting:
            low, high, first, places = waiting.pop()
            if places and high - low == 1:
                yield self._names[low], first, places
            elif places:
                counts = [self._in_lower_half(first + index, low, high) for index in range(len(places) + 1)]
                lower: list[int] = []
                upper: list[int] = []
                for index, place in enumerate(places):
                    (lower if counts[index + 1] > counts[index] else upper).append(place)
                middle = (low + high) // 2
                waiting += [(low, middle, counts[0], lower), (middle, high, first - counts[0], upper)]

    def _taken(self, turns: int, low: int, high: int) -> list[int]:
        if high - low == 1:
            return [turns]
        lower, middle = self._in_lower_half(turns, low, high), (low + high) // 2
        return self._taken(lower, low, middle) + self._taken(turns - lower, middle, high)

    def _in_lower_half(self, turns: int, low: int, high: int) -> int:
        totals = self._totals
        part, whole = totals[(low + high) // 2] - totals[low], totals[high] - totals[low]
        return (2 * turns * part + whole) // (2 * whole)
