"""Which stream and lane each sample comes from under the block shuffle, at any position and with no history.

A sample's number alone decides its lane, so a machine that keeps to some of the numbers keeps to some of the lanes,
whatever the weights. Samples go to 64 slots in turn, and a lane is a run of slots in bit-reversed order, so that any
2, 4, 8 ... samples in a row are spread evenly. Each slot deals its own turns to the streams: they are halved again and
again, and each half has its share, rounded. Slots round at different points, so they do not fall due together.

Saved states depend on all of this: add a format in `state` with any change to the order.
"""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from numba import njit

from data_assets.loading.shuffle import Integers

_SLOTS = 64
_BITS = 31  # Of a share.
_REVERSED = np.array([int(f"{slot:06b}"[::-1], 2) for slot in range(_SLOTS)])


def own_samples(first: int, count: int, steps: int, rank: int, world_size: int) -> Integers:
    """One rank's samples, with a row for each of so many steps of `count`."""
    samples = np.arange(first, first + steps * count).reshape(steps, count)
    if world_size == 1:
        return samples
    by_lane = np.argsort(_REVERSED[samples % _SLOTS], axis=1, kind="stable")
    return samples[:, :1] + by_lane[:, -(-rank * count // world_size) : -(-(rank + 1) * count // world_size)]


class LaneSchedule:
    """Of the samples from `first` on. Each stream has a share, and a number of lanes."""

    def __init__(self, shares: Sequence[int], lanes: Sequence[int], first: int = 0) -> None:
        self._first, self._lanes = first, np.array(lanes)
        self._places = np.roll(_REVERSED, -first % _SLOTS)
        self._splits = np.zeros(len(shares), np.int64)  # By the stream that begins an upper half: the lower's share.
        totals, halves = [0, *accumulate(shares)], [(0, len(shares))]
        for low, high in halves:
            if high - low > 1:
                middle = (low + high) // 2
                self._splits[middle] = (totals[middle] - totals[low] << _BITS) // (totals[high] - totals[low] or 1)
                halves += [(low, middle), (middle, high)]

    def turns(self, samples: Integers) -> Integers:
        """Four rows: each sample's stream and lane, and the samples before it in that lane and in that stream."""
        return _turns(self._splits, self._places, self._lanes, samples - self._first)

    def taken(self, stream: int, stop: int) -> Integers:
        """How many of the samples before `stop` each of the stream's lanes has."""
        return _taken(self._splits, self._places, self._lanes[stream], stream, stop - self._first)

    def taken_of(self, stream: int, count: int) -> Integers:
        """How many of the stream's first `count` samples each of its lanes has."""
        return _taken_of(self._splits, self._places, self._lanes[stream], stream, count)


@njit(cache=True)
def _in_lower_half(splits: Integers, middle: int, slot: int, turns: int) -> int:
    point = (slot * (2 * (middle * 11 % 29) + 3) + middle * 23) % _SLOTS
    return int((turns * splits[middle] + ((2 * point + 1) << _BITS) // (2 * _SLOTS)) >> _BITS)


@njit(cache=True)
def _taken(splits: Integers, places: Integers, lanes: int, stream: int, stop: int) -> Integers:
    counts = np.zeros(lanes, np.int64)
    for slot in range(_SLOTS):
        turns, low, high = (stop - slot + _SLOTS - 1) // _SLOTS, 0, len(splits)
        while high - low > 1:
            middle = (low + high) // 2
            lower = _in_lower_half(splits, middle, slot, turns)
            turns, low, high = (lower, low, middle) if stream < middle else (turns - lower, middle, high)
        counts[places[slot] * lanes // _SLOTS] += turns
    return counts


@njit(cache=True)
def _taken_of(splits: Integers, places: Integers, lanes: int, stream: int, count: int) -> Integers:
    low, high = 0, _SLOTS << _BITS
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if _taken(splits, places, 1, stream, middle)[0] < count else (low, middle)
    return _taken(splits, places, lanes, stream, low)


@njit(cache=True)
def _turns(splits: Integers, places: Integers, lanes: Integers, samples: Integers) -> Integers:
    found = np.empty((4, len(samples)), np.int64)
    for index in range(len(samples)):
        turn, slot, low, high = samples[index] // _SLOTS, samples[index] % _SLOTS, 0, len(splits)
        while high - low > 1:
            middle = (low + high) // 2
            lower = _in_lower_half(splits, middle, slot, turn)
            is_lower = _in_lower_half(splits, middle, slot, turn + 1) > lower
            turn, low, high = (lower, low, middle) if is_lower else (turn - lower, middle, high)
        lane, counts = places[slot] * lanes[low] // _SLOTS, _taken(splits, places, lanes[low], low, samples[index])
        found[0, index], found[1, index], found[2, index], found[3, index] = low, lane, counts[lane], counts.sum()
    return found
