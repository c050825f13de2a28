"""Which lines, paragraphs or n-grams of a text came before. Two are taken as equal if their 64-bit hashes are."""

import secrets

import numba
import numpy as np
from numpy.typing import NDArray

from data_assets.curation.characters import Bytes
from data_assets.curation.runs import scramble
from data_assets.curation.segmentation import Counts, Hashes, Offsets, eight_bytes

_ODD = np.uint64(0x9E3779B97F4A7C15)

Indices = NDArray[np.uint32]


@numba.njit(cache=True)
def combine(left: np.uint64, right: np.uint64) -> np.uint64:
    return scramble(left * _ODD + right)


@numba.njit(cache=True)
def hash_span(text: Bytes, start: int, stop: int) -> np.uint64:
    hashed, rest = np.uint64(stop - start), np.uint64(0)
    while start + 8 <= stop:
        hashed, start = combine(hashed, eight_bytes(text, start)), start + 8
    for at in range(start, stop):
        rest = rest << np.uint64(8) | np.uint64(text[at])
    return combine(hashed, rest)


def first_equals(hashes: Hashes, offsets: Offsets) -> Indices:
    """For each hash, the index of the first that equals it in the same document."""
    firsts = np.empty(len(hashes), np.uint32)
    slots = np.empty(8 * np.diff(offsets).max(initial=0) + 2, np.uint32)
    # The multiplier changes no result. It is random so that no text can be written to crowd the table.
    _first_equals(hashes, offsets, np.uint64(secrets.randbits(64) | 1), slots, firsts)
    return firsts


def count_repeats(hashes: Hashes, lengths: Counts, offsets: Offsets) -> tuple[Counts, Counts]:
    """For each document, how many of its pieces equal an earlier one, and their length together."""
    repeats = np.flatnonzero(first_equals(hashes, offsets) != np.arange(len(hashes), dtype=np.uint32))
    bounds = np.searchsorted(repeats, offsets)
    return np.diff(bounds), np.diff(np.append(0, lengths[repeats].cumsum())[bounds])


@numba.njit(cache=True)
def _first_equals(hashes: Hashes, offsets: Offsets, multiplier: np.uint64, slots: Indices, firsts: Indices) -> None:
    one = np.uint64(1)
    for document in range(len(offsets) - 1):
        start, stop = offsets[document], offsets[document + 1]
        bits = 1  # A sparse table is quicker, for as long as it fits the processor's cache.
        while 1 << bits < min(4 * (stop - start), 2 * (stop - start) + (1 << 16)):
            bits += 1
        for slot in range(np.uint64(1 << bits)):
            slots[slot] = 0
        shift, mask = np.uint64(64 - bits), np.uint64((1 << bits) - 1)
        for index in range(np.uint64(start), np.uint64(stop)):
            hashed = hashes[index]
            place = hashed * multiplier >> shift
            while slots[place] and hashes[slots[place] - one] != hashed:
                place = (place + one) & mask
            if not slots[place]:
                slots[place] = index + one
            firsts[index] = slots[place] - one
