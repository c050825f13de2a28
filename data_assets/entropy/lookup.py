"""The n-gram model as it is stored and scored: a hash table from a context to its next-byte entropy.

A context is up to `ORDER` tokens of 9 bits each, the newest lowest, with BOS repeated before a document's start. No
token in one is 0, so contexts of all lengths share one table. A slot holds the whole context above the entropy's
float16 bits, so a lookup is never wrong. A context that is absent backs off to the one without its oldest token.
"""

from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from data_assets.entropy.models import Progress, unwatched
from data_assets.entropy.tokens import BOS, BYTE_OFFSET, EOS, Offsets, Text, token_offsets

ORDER = 5
TOKEN_BITS = 9

_CONTEXT_MASK = (1 << ORDER * TOKEN_BITS) - 1
_START = sum(BOS << age * TOKEN_BITS for age in range(ORDER))
_EMPTY = -1
_GOLDEN = 0x9E3779B97F4A7C15 - (1 << 64)
_BLOCK_TOKENS = 2048

Keys = NDArray[np.int64]


class LookupTable:
    def __init__(self, table: Keys) -> None:
        self._table = table.copy()  # NumPy's own large arrays get huge pages, which random reads need.

    def entropies(self, text: Text, offsets: Offsets, progress: Progress = unwatched) -> NDArray[np.float16]:
        bits = np.empty(token_offsets(offsets)[-1], np.uint16)
        text, offsets = _kernel_column(text, offsets)
        histories, waiting = np.empty(_BLOCK_TOKENS, np.int64), np.empty((_BLOCK_TOKENS, 3), np.int64)
        _score(self._table, text, offsets, histories, waiting, bits)
        return bits.view(np.float16)


def build_table(contexts: Keys, entropies: NDArray[np.float16]) -> Keys:
    """Earlier contexts are found sooner. The empty context must be among them."""
    table = np.full(1 << (2 * len(contexts)).bit_length(), _EMPTY, np.int64)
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
    return (context * _GOLDEN >> 36) & last_slot


@njit(cache=True)
def _insert(table: Keys, entries: Keys) -> None:
    last_slot = len(table) - 1
    for entry in entries:
        slot = _home(entry >> 16, last_slot)
        while table[slot] != _EMPTY:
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
def _score(table: Keys, text: Text, offsets: Keys, histories: Keys, waiting: Keys, bits: NDArray[np.uint16]) -> None:
    """A block's lookups advance together, one probe a round and with no branch, so that their cache misses overlap."""
    last_slot = len(table) - 1
    row, at, history = 0, offsets[0] - 1, _START
    for first in range(0, len(bits), _BLOCK_TOKENS):
        count = min(_BLOCK_TOKENS, len(bits) - first)
        for index in range(count):
            if at < offsets[row]:
                history = _START
            elif at < offsets[row + 1]:
                history = (history << TOKEN_BITS | text[at] + BYTE_OFFSET) & _CONTEXT_MASK
            else:
                history = (history << TOKEN_BITS | EOS) & _CONTEXT_MASK
                row, at = row + 1, at - 2
            at += 1
            histories[index] = history

        left = 0
        for index in range(count):
            context = histories[index]
            entry = table[_home(context, last_slot)]
            bits[first + index] = entry
            waiting[left, 0] = index
            left += entry >> 16 != context
        for index in range(left):
            waiting[index, 1], waiting[index, 2] = _CONTEXT_MASK, 0
        while left:
            count, left = left, 0
            for turn in range(count):
                index, mask, probes = waiting[turn, 0], waiting[turn, 1], waiting[turn, 2]
                context = histories[index] & mask
                entry = table[(_home(context, last_slot) + probes) & last_slot]
                bits[first + index] = entry
                absent = entry >> 63  # All ones or all zeros.
                waiting[left, 0] = index
                waiting[left, 1] = mask >> (TOKEN_BITS & absent)
                waiting[left, 2] = (probes + 1) & ~absent
                left += entry >> 16 != context
