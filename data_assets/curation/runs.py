"""Hashes of every run of so many words: the shingles of near duplicates, and the runs shared with a benchmark.

A word is a stretch of letters, digits and `_`, in lower case. In scripts written without spaces each character is a
word, and so is an emoji. All else only parts words.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numba
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from data_assets.curation.characters import (
    ALPHANUMERIC,
    MARK,
    PICTURE,
    UNSPACED,
    Bytes,
    character_at,
    character_tables,
)
from data_assets.store.tables import ragged

_SLICE_BYTES = 1 << 19  # Hashed at a time: little enough to stay in the processor's cache.
_ODD = np.uint64(0x9E3779B97F4A7C15)
_UNDERSCORE = ord("_")


class Runs(NamedTuple):
    """Those of some consecutive documents, in order. A document with too few words has none."""

    hashes: NDArray[np.uint64]
    counts: NDArray[np.int64]

    @property
    def owners(self) -> NDArray[np.uint64]:
        return np.repeat(np.arange(len(self.counts), dtype=np.uint64), self.counts)


def word_runs(texts: pa.Array, words: int) -> Iterator[Runs]:
    text, offsets = ragged(texts)
    cuts = np.searchsorted(offsets[:-1], np.arange(offsets[0], int(offsets[-1]) + 1, _SLICE_BYTES))
    for start, stop in pairwise(np.unique([*cuts, len(texts)])):
        hashes, counts = np.empty(offsets[stop] - offsets[start] + 1, np.uint64), np.empty(stop - start, np.int64)
        _hash_runs(text, offsets[start : stop + 1], words, *character_tables(), hashes, counts)
        yield Runs(hashes[: counts.sum()], counts)


@numba.njit(cache=True)
def scramble(value: np.uint64) -> np.uint64:
    value = (value ^ value >> np.uint64(32)) * _ODD
    value = (value ^ value >> np.uint64(29)) * _ODD
    return value ^ value >> np.uint64(32)


@numba.njit(cache=True)
def _hash_runs(
    text: Bytes,
    offsets: NDArray[np.int32],
    words: int,
    kinds: NDArray[np.uint16],
    lowercase: NDArray[np.uint32],
    hashes: NDArray[np.uint64],
    counts: NDArray[np.int64],
) -> None:
    first, none = 0, np.uint64(0)
    for document in range(len(counts)):
        at, stop, end = int(offsets[document]), offsets[document + 1], first
        word, alone = none, False
        while at < stop:
            code, at = character_at(text, at)
            kind = kinds[np.uint64(code)]
            inside = kind & (ALPHANUMERIC | PICTURE) != 0 or code == _UNDERSCORE
            if not (kind & MARK and word):
                was_alone, alone = alone, kind & (UNSPACED | PICTURE) != 0
                if word and (not inside or alone or was_alone):
                    hashes[end], word, end = scramble(word), none, end + 1
                if not inside:
                    continue
            word = (word ^ word >> np.uint64(31)) * _ODD + lowercase[np.uint64(code)]
        if word:
            hashes[end], end = scramble(word), end + 1

        counts[document] = count = end - first - words + 1 if end - first >= words else 0
        for start in range(first, first + count):  # In place: a run's hash replaces that of its first word.
            run = none
            for index in range(start, start + words):
                run = run * _ODD + hashes[np.uint64(index)]
            hashes[start] = scramble(run)
        first += count
