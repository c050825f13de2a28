"""Which stream each sample comes from, at any position and with no history.

Streams take turns by a fixed schedule in which each one's turns are evenly spaced, so every stretch of samples meets
the weights to within a few samples. Saved states depend on it: add a format in `state` with any change to the order.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import fsum
from typing import NamedTuple

import numpy as np

from data_assets.loading.shuffle import Integers

_PERIOD = 1 << 18  # Roughly: a stream has a whole number of turns in it, and at least one.
_GOLDEN = 0.6180339887498949


class Run(NamedTuple):
    """Rows of one stream, from `first` on, and their places among the samples that were asked for."""

    stream: int
    first: int
    places: Integers


def quotas(weights: Sequence[float]) -> list[int]:
    total = fsum(weights)
    return [max(1, round(weight / total * _PERIOD)) for weight in weights]


class Mix:
    def __init__(self, weights: Sequence[float]) -> None:
        self._quotas: Integers = np.array(quotas(weights) if len(weights) > 1 else [1])
        # Staggered, or streams of equal weight would all fall due at once.
        due = [(np.arange(quota) + (0.5 + stream * _GOLDEN) % 1) / quota for stream, quota in enumerate(self._quotas)]
        order = np.argsort(np.concatenate(due), kind="stable")
        self._streams = np.repeat(np.arange(len(due)), self._quotas)[order]
        self._turns = order - (np.cumsum(self._quotas) - self._quotas)[self._streams]
        self.shares = self._quotas / len(order)

    def runs(self, first: int, count: int) -> Iterator[Run]:
        if len(self._quotas) == 1:
            yield Run(0, first, np.arange(count))
            return
        places: defaultdict[int, list[int]] = defaultdict(list)
        start = first % len(self._streams)
        for place, stream in enumerate(self._streams.take(np.arange(start, start + count), mode="wrap").tolist()):
            places[stream].append(place)
        for stream, own in places.items():
            period, index = divmod(first + own[0], len(self._streams))
            yield Run(stream, period * self._quotas.item(stream) + self._turns.item(index), np.array(own))

    def taken(self, position: int) -> Integers:
        """How many rows each stream has given before this sample."""
        period, index = divmod(position, len(self._streams))
        return np.bincount(self._streams[:index], minlength=len(self._quotas)) + self._quotas * period
