"""The n-gram model as it is stored and scored: a hash table from a context to its next-byte entropy.

A context is up to `ORDER` tokens of 9 bits each, the newest lowest, with BOS repeated before a document's start. No
token in one is 0, so contexts of all lengths share one table. A slot holds the whole context above the entropy's
float16 bits, so a lookup is never wrong. A context that is absent backs off to the one without its oldest token.
Collisions go to the next free slot, and mark the ones they pass over, so that nearly every lookup ends at its first.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from data_assets.entropy.tokens import BOS, BYTE_OFFSET, EOS, Offsets, Text, token_offsets

ORDER = 5
TOKEN_BITS = 9

_CONTEXT_MASK = (1 << ORDER * TOKEN_BITS) - 1
_START = sum(BOS << age * TOKEN_BITS for age in range(ORDER))
_EMPTY = _CONTEXT_MASK << 16
_PASSED_OVER = 1 << 15  # The sign bit, which no entropy needs.
_GOLDEN = 0x9E3779B97F4A7C15 - (1 << 64)
_BLOCK_TOKENS = 1024

Keys = NDArray[np.int64]


class LookupTable:
    def __init__(self, table: Keys) -> None:
        self._table = table.copy()  # NumPy's own large arrays get huge pages, which random reads need.

    def entropies(self, text: Text, offsets: Offsets) -> NDArray[np.float16]:
        bits = np.empty(token_offsets(offsets)[-1], np.uint16)
        text, offsets = _kernel_column(text, offsets)
        _score(self._table, text, offsets, bits, *np.empty((3, _BLOCK_TOKENS), np.int64))
        return bits.view(np.float16)

    def pieces(self, text: Text, offsets: Offsets) -> Iterator[NDArray[np.float16]]:
        yield self.entropies(text, offsets)


def build_table(contexts: Keys, entropies: NDArray[np.float16]) -> Keys:
    """Earlier contexts are found sooner. The empty context must be among them."""
    table = np.full(1 << (4 * len(contexts)).bit_length(), _EMPTY, np.int64)
    _insert(table, contexts << 16 | entropies.view(np.uint16))
    return table


def grams(text: Text, offsets: Offsets) -> Keys:
    """Each token but BOS, below its context."""
    result = np.empty(offsets[-1] - offsets[0] + len(offsets) - 1, np.int64)
    _fill_grams(*_kernel_column(text, offsets), result)
    return result


def _kernel_column(text: Text, offsets: Offsets) -> tuple[Text, Keys]:
    """Numba compiles anew for each type of array, and read-only is a type."""
    text = text.view()
    text.flags.writeable = False
    return text, offsets.astype(np.int64)


@njit(inline="always")
def _home(context: Any, last_slot: Any) -> Any:
    return np.uint64((context * _GOLDEN >> 36) & last_slot)  # Unsigned: Numba tests a signed index for being negative.


@njit(cache=True)
def _insert(table: Keys, entries: Keys) -> None:
    last_slot = len(table) - 1
    for entry in entries:
        slot = np.int64(_home(entry >> 16, last_slot))
        while table[slot] != _EMPTY:
            table[slot] |= _PASSED_OVER
            slot = (slot + 1) & last_slot
        table[slot] = entry


@njit(cache=True)
def _fill_grams(text: Text, offsets: Keys, result: Keys) -> None:
    filled = 0
    for row in range(len(offsets) - 1):
        gram, end = _START, offsets[row + 1]
        for at in range(offsets[row], end + 1):
            gram = (gram & _CONTEXT_MASK) << TOKEN_BITS | (text[at] + BYTE_OFFSET if at < end else EOS)
            result[filled] = gram
            filled += 1


@njit(cache=True, nogil=True)
def _score(
    table: Keys, text: Text, offsets: Keys, bits: NDArray[np.uint16], contexts: Keys, places: Keys, entries: Keys
) -> None:
    """A block's contexts are looked up together, a length at a time, so that their cache misses overlap."""
    last_slot = len(table) - 1
    row, at, history = 0, offsets[0] - 1, _START
    for first in range(0, len(bits), _BLOCK_TOKENS):
        count = min(_BLOCK_TOKENS, len(bits) - first)
        for index in range(count):
            if at < offsets[row]:
                history = _START
            elif at < offsets[row + 1]:
                history = history << TOKEN_BITS | text[at] + BYTE_OFFSET
            else:
                history = history << TOKEN_BITS | EOS
                row, at = row + 1, at - 2
            at += 1
            contexts[index], places[index] = history, first + index

        for length in range(ORDER, -1, -1):
            mask = (1 << length * TOKEN_BITS) - 1
            for index in range(count):
                entries[index] = table[_home(contexts[index] & mask, last_slot)]
            for index in range(count):
                context, entry = contexts[index] & mask, entries[index]
                if (entry & _PASSED_OVER) * (entry >> 16 ^ context):  # A product, so that it is one rare branch.
                    slot = np.int64(_home(context, last_slot))
                    while entry & _PASSED_OVER and entry >> 16 != context:
                        slot = (slot + 1) & last_slot
                        entry = entries[index] = table[slot]
                bits[np.uint64(places[index])] = entry & ~_PASSED_OVER
            left = 0
            for index in range(count):
                context = contexts[index] & mask
                contexts[np.uint64(left)], places[np.uint64(left)] = context, places[index]
                left += entries[index] >> 16 != context
            count = left
