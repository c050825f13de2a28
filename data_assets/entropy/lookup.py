"""The n-gram model as it is stored and scored: the next-byte entropy after each context, in a hash table.

A context is up to `ORDER` tokens of 9 bits each, the newest lowest, with BOS repeated before a document's start. No
token in one is 0, so contexts of all lengths share one table. One that is absent backs off to the one without its
oldest token. Collisions go to the next free slot, and mark the ones they pass over, so that nearly every lookup ends
at its first.

A slot holds a context's low 48 bits above the entropy's float16 bits. The hash puts contexts that differ only in their
other 6 bits over 500 slots apart, far beyond any run of collisions, so a lookup is never wrong.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic
from numpy.typing import NDArray

from data_assets.entropy.models import Weights
from data_assets.entropy.rules import VALUE_OF_BITS
from data_assets.entropy.tokens import BOS, BYTE_OFFSET, EOS, Offsets, Text, token_offsets

ORDER = 6
TOKEN_BITS = 9

_CONTEXT_MASK = (1 << ORDER * TOKEN_BITS) - 1
_START = sum(BOS << age * TOKEN_BITS for age in range(ORDER))
_EMPTY = -1 << 16
_PASSED_OVER = 1 << 15  # The sign bit, which no entropy needs.
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_LEAST_SLOT_BITS = 16
_BLOCK_TOKENS = 4096
_AHEAD = 48  # Lookups between asking for a slot and reading it.
_FIRST_EMPTY = (1 << 45) - 1  # The context of an empty slot in store format 1.

Keys = NDArray[np.int64]


class LookupTable:
    def __init__(self, stored: Weights) -> None:
        """From a model's `contexts`, the commonest first, and their `entropies`."""
        if "table" in stored:  # Format 1 kept the slots themselves, with contexts of up to 5 tokens.
            slots = stored["table"][stored["table"] >> 16 != _FIRST_EMPTY]
            contexts, bits = slots >> 16, (slots & _PASSED_OVER - 1).astype(np.uint16)
        else:
            contexts, bits = stored["contexts"], stored["entropies"].view(np.uint16)
        self._order = -(-int(contexts.max()).bit_length() // TOKEN_BITS)
        slot_bits = max(_LEAST_SLOT_BITS, (3 * len(contexts)).bit_length())
        self._table, self._shift = np.full(1 << slot_bits, _EMPTY, np.int64), 64 - slot_bits
        _insert(self._table, self._shift, contexts, bits)

    def entropies(self, text: Text, offsets: Offsets) -> NDArray[np.float16]:
        bits = np.empty(token_offsets(offsets)[-1], np.uint16)
        scratch = np.zeros((3, _BLOCK_TOKENS + _AHEAD), np.int64)
        _score(self._table, self._shift, self._order, *kernel_column(text, offsets), bits, *scratch)
        return bits.view(np.float16)

    def pieces(self, text: Text, offsets: Offsets) -> Iterator[NDArray[np.float16]]:
        yield self.entropies(text, offsets)

    def incremental(self) -> Callable[[int], float]:
        table, shift, order, history = self._table, self._shift, self._order, _START

        def entropy_after(byte: int) -> float:
            nonlocal history
            history = (history << TOKEN_BITS | byte + BYTE_OFFSET) & _CONTEXT_MASK
            return VALUE_OF_BITS.item(_score_one(table, shift, order, history))

        return entropy_after


def kernel_column(text: Text, offsets: Offsets) -> tuple[Text, Keys]:
    """Numba compiles anew for each type of array, and read-only is a type."""
    text = text.view()
    text.flags.writeable = False
    return text, offsets.astype(np.int64)


@njit(inline="always")
def _home(context: Any, shift: Any) -> Any:
    return np.uint64(context) * _GOLDEN >> np.uint64(shift)  # Unsigned: Numba tests a signed index for being negative.


@njit(cache=True)
def _insert(table: Keys, shift: int, contexts: Keys, bits: NDArray[np.uint16]) -> None:
    for index, context in enumerate(contexts):
        slot = np.int64(_home(context, shift))
        while table[slot] != _EMPTY:
            table[slot] |= _PASSED_OVER
            slot = (slot + 1) & len(table) - 1
        table[slot] = context << 16 | bits[index]


@intrinsic
def _prefetch(typing: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        builder.call(function, [builder.inttoptr(arguments[0], pointer), word(0), word(3), word(1)])  # To read data.

    return types.void(types.int64), generate


@njit(inline="always")
def _difference(entry: Any, context: Any) -> Any:
    return (entry ^ context << 16) >> 16


@njit(cache=True)
def _probe(table: Keys, slot: int, context: int) -> int:
    """The context's entry, if it has one."""
    while table[slot] & _PASSED_OVER and _difference(table[slot], context):
        slot = (slot + 1) & len(table) - 1
    entry: int = table[slot]
    return entry


@njit(cache=True)
def _score_one(table: Keys, shift: int, order: int, history: int) -> int:
    for length in range(order, -1, -1):
        context = history & (1 << length * TOKEN_BITS) - 1
        entry = _probe(table, np.int64(_home(context, shift)), context)  # type: ignore[arg-type]
        if not _difference(entry, context):
            break
    return entry & _PASSED_OVER - 1


@njit(cache=True, nogil=True)
def _score(
    table: Keys,
    shift: int,
    order: int,
    text: Text,
    offsets: Keys,
    bits: NDArray[np.uint16],
    contexts: Keys,
    places: Keys,
    slots: Keys,
) -> None:
    """A block's contexts are looked up together, a length at a time, so that their cache misses overlap."""
    row, at, history, address = 0, offsets[0] - 1, _START, np.int64(table.ctypes.data)
    for first in range(0, len(bits), _BLOCK_TOKENS):
        count, filled = min(_BLOCK_TOKENS, len(bits) - first), 0
        while filled < count:
            run = 1
            if at < offsets[row]:
                contexts[filled] = history = _START
            elif at < offsets[row + 1]:
                run = min(count - filled, offsets[row + 1] - at)
                for index in range(run):
                    history = history << TOKEN_BITS | text[np.uint64(at + index)] + BYTE_OFFSET
                    contexts[np.uint64(filled + index)] = history
            else:
                contexts[filled] = history << TOKEN_BITS | EOS
                row, at = row + 1, at - 2
            at, filled = at + run, filled + run
        for index in range(count):
            places[index] = first + index

        for length in range(order, -1, -1):
            mask, left = (1 << length * TOKEN_BITS) - 1, 0
            for index in range(count):
                slots[index] = _home(contexts[index] & mask, shift)
            for index in range(min(count, _AHEAD)):
                _prefetch(address + 8 * slots[index])  # type: ignore[call-arg]
            for index in range(count):
                _prefetch(address + 8 * slots[index + _AHEAD])  # type: ignore[call-arg]
                context, entry = contexts[index] & mask, table[np.uint64(slots[index])]
                if (entry & _PASSED_OVER) * _difference(entry, context):  # A product, so that it is one rare branch.
                    entry = _probe(table, slots[index], context)
                bits[np.uint64(places[index])] = entry & ~_PASSED_OVER
                contexts[np.uint64(left)], places[np.uint64(left)] = context, places[index]
                left += _difference(entry, context) != 0
            count = left
