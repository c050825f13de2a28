"""A shuffled run of documents that can be entered anywhere.

The shuffle is a keyed Feistel permutation, so it takes no memory and owes nothing to NumPy's generators, whose streams
may change between releases. Saved states depend on it: add a format in `state` with any change to the order.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from data_assets.store.hashing import digest

Integers = NDArray[np.int64]
Pieces = NDArray[np.int64]  # A row for each piece: a document's number, and where in it the piece begins and ends.

_KEPT_CYCLES = 32  # `token_rows` is read at random, across cycles. Each takes a bit for each document.
_STRIDE = 64  # Documents between the places at which a running total is kept.
_BATCH = 16 * _STRIDE


def shuffle_key(*decided_by: object) -> int:
    return int(digest(*decided_by)[:15], 16)


class Stream:
    """Documents end to end, in a new order each cycle. `sizes` are in any unit: tokens, patches or rows."""

    def __init__(self, sizes: NDArray[np.int32], documents: range, key: int) -> None:
        self._sizes, self._first, self._key = sizes[documents.start : documents.stop], documents.start, key
        self.size = int(self._sizes.sum(dtype=np.int64))
        self._shuffles: dict[int, tuple[int, Integers]] = {}

    def cut(self, cycle: int, start: int, stop: int) -> Pieces:
        """The pieces that make up `start:stop` of a cycle."""
        if cycle not in self._shuffles:
            key = shuffle_key(self._key, cycle)
            self._shuffles = dict(list(self._shuffles.items())[1 - _KEPT_CYCLES :])
            self._shuffles[cycle] = key, _totals(self._sizes, key)
        key, totals = self._shuffles[cycle]
        return _cut(self._sizes, key, totals, self._first, start, min(stop, self.size))

    def sample(self) -> "Stream":
        """As much of it as is cheap to read at random."""
        return self

    def close(self) -> None:
        """It will not be read for a while."""

    def cut_across(self, start: int, stop: int) -> Pieces:
        """The pieces that make up `start:stop` of all cycles, end to end."""
        size, cycles = self.size, range(start // self.size, (stop - 1) // self.size + 1)
        return np.concatenate([self.cut(n, max(start - n * size, 0), stop - n * size) for n in cycles])


def permutation(count: int, key: int) -> Integers:
    return Stream(np.ones(count, np.int32), range(count), key).cut(0, 0, count)[:, 0]


@njit(cache=True)
def _half_bits(count: int) -> int:
    bits = 3
    while 1 << 2 * bits < count:
        bits += 1
    return bits


@njit(cache=True)
def _permute(numbers: Integers, bits: int, key: int) -> None:
    """A permutation of all numbers of twice so many bits, in place. With no branch, it compiles to SIMD."""
    for place in range(len(numbers)):
        left, right = numbers[place] >> bits, numbers[place] & (1 << bits) - 1
        for turn in range(4):
            mixed = np.uint64(key + (turn << 40) + right) * np.uint64(0xBF58476D1CE4E5B9)
            mixed = (mixed ^ mixed >> np.uint64(29)) * np.uint64(0x94D049BB133111EB)
            left, right = right, left ^ np.int64(mixed >> np.uint64(64 - bits))
        numbers[place] = left << bits | right


@njit(cache=True)
def _shuffled(start: int, stop: int, count: int, key: int) -> Integers:
    """Which of `count` things come at `start:stop`. A number is permuted again until it is below `count`."""
    found, numbers, places = np.empty(stop - start, np.int64), np.arange(start, stop), np.arange(stop - start)
    bits, waiting = _half_bits(count), stop - start
    while waiting:
        _permute(numbers[:waiting], bits, key)
        tried, waiting = waiting, 0
        for index in range(tried):
            number, place = numbers[index], places[index]
            found[place], numbers[waiting], places[waiting] = number, number, place
            waiting += number >= count
    return found


@njit(cache=True)
def _totals(sizes: NDArray[np.int32], key: int) -> Integers:
    """How much comes before every `_STRIDE`th document."""
    count, total = len(sizes), 0
    totals = np.empty((count + _STRIDE - 1) // _STRIDE, np.int64)
    for start in range(0, count, _BATCH):
        documents = _shuffled(start, start + _BATCH if start + _BATCH < count else count, count, key)
        for first in range(0, len(documents), _STRIDE):
            totals[(start + first) // _STRIDE] = total
            for document in documents[first : first + _STRIDE]:
                total += sizes[np.uint64(document)]
    return totals


@njit(cache=True)
def last_at_most(ascending: Integers, value: int) -> int:
    """As `np.searchsorted`, which takes Numba a second to compile."""
    low, count = 0, len(ascending)
    while count > 1:  # With no branch to mispredict.
        half = count >> 1
        low += half * (ascending[np.uint64(low + half)] <= value)
        count -= half
    return low


@njit(cache=True)
def _cut(sizes: NDArray[np.int32], key: int, totals: Integers, first: int, start: int, stop: int) -> Pieces:
    low, high = last_at_most(totals, start), (last_at_most(totals, stop) + 1) * _STRIDE
    documents = _shuffled(low * _STRIDE, high if high < len(sizes) else len(sizes), len(sizes), key)
    pieces, at, found = np.empty((len(documents), 3), np.int64), totals[low], 0
    for index in range(len(documents)):  # A loop of its own, so that its cache misses overlap.
        pieces[index, 2] = sizes[np.uint64(documents[index])]
    for index in range(len(documents)):
        size = pieces[index, 2]
        if size and at < stop and at + size > start:
            pieces[found, 0] = first + documents[index]
            pieces[found, 1] = start - at if start > at else 0
            pieces[found, 2] = size if at + size < stop else stop - at
            found += 1
        at += size
    return pieces[:found]
