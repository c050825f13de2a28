"""Encoding by span. Text is cut where its ids cannot depend on what is around, and each distinct span is encoded once.

Spans are numbered in a hash table that outlives the call. A new one goes to our own model or, if it has a character
that its neighbours may change, to `tokenizers`.
"""

import threading
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tokenizers
from numba import int64, njit, uint64
from numpy.typing import NDArray

from data_assets.store import tables
from data_assets.tokenization.alphabet import Bytes, Ints, padded
from data_assets.tokenization.pieces import Encoded, encode_whole
from data_assets.tokenization.pipelines import read_pipeline

Longs = NDArray[np.uint64]

_BLOCK_SPANS = 1 << 16  # Taken at a time, so that what is known of them stays in the processor's cache.
# With more spans, bytes of long ones, or ids than these, the cache starts afresh. It then takes about 70 MB.
_MOST_SPANS, _MOST_BYTES, _MOST_IDS = (1 << 20) - _BLOCK_SPANS, 16 << 20, 6 << 20
_SLOTS = 1 << 21
_SHORT = 15  # A span of at most this many bytes is its own key.
_MASKS = np.array([[(1 << 8 * min(size, 8)) - 1, (1 << 8 * max(size - 8, 0)) - 1] for size in range(16)], np.uint64)
_COPIED = 4  # Ids are copied this many at once, whether or not a span has as many.


class SpanEncoder:
    def __init__(self, tokenizer: tokenizers.Tokenizer) -> None:
        """Raises `UnsupportedError` for a tokenizer of any other form than those in `pipelines`."""
        self._tokenizer, self._pipeline = tokenizer, read_pipeline(tokenizer)
        self._lock = threading.Lock()
        self._id_type: Any = np.uint16 if max(tokenizer.get_vocab().values(), default=0) < 1 << 16 else np.uint32
        self._clear()

    def _clear(self) -> None:
        spans = _MOST_SPANS + _BLOCK_SPANS + 1  # Number 0 marks an empty slot.
        self._slots, self._keys = np.zeros(_SLOTS, np.uint32), np.empty(2 * spans, np.uint64)
        self._text, self._text_starts = np.empty(0, np.uint64), np.empty(spans, np.uint32)  # Of the long spans.
        self._ids: NDArray[Any] = np.empty(0, self._id_type)
        self._id_ranges = np.empty((spans, 2), np.uint32)  # The start and the count.
        self._spans, self._text_used, self._ids_used = 1, 0, 0

    def encode(self, text: pa.Array) -> Encoded:
        """The ids, without added special tokens, and how many belong to each text."""
        data, edges = tables.ragged(self._with_spaces(text))
        data, edges = padded(data[edges[0] : edges[-1]]), (edges - edges[0]).astype(np.int32)
        ids, count, ends = np.empty(len(data), self._id_type), 0, np.zeros(len(edges), np.int64)
        with self._lock:
            bounds, firsts = self._pipeline.alphabet.split(data, edges)
            for start in range(0, len(bounds) - 1, _BLOCK_SPANS):
                numbers = self._number(data, bounds[start : start + _BLOCK_SPANS + 1])
                first, stop = np.searchsorted(firsts, [start, start + len(numbers)], side="right")
                documents = firsts[first:stop] - np.int32(start), ends[first:stop]
                while (after := _gather(numbers, self._id_ranges, self._ids, *documents, ids, count)) < 0:
                    ids = _grown(ids, count, 2 * len(ids))  # Few texts have more ids than bytes.
                count = after
        return ids[:count], np.diff(ends)

    def stable_prefix(self, text: str) -> str:
        """The start of the text that has the same ids whatever follows."""
        data = padded(np.frombuffer(encoded := text.encode(), np.uint8))
        with self._lock:
            bounds, _ = self._pipeline.alphabet.split(data, np.array([0, len(encoded)], np.int32))
        return encoded[: bounds[max(len(bounds) - 3, 0)]].decode()

    def _with_spaces(self, text: pa.Array) -> pa.Array:
        if (unless := self._pipeline.space_unless) is None:
            return text
        left_alone = pc.equal(pc.binary_length(text), 0)
        for start in unless:
            left_alone = pc.or_(left_alone, pc.starts_with(text, start))
        return pc.binary_join_element_wise(pc.if_else(left_alone, "", " "), text, "")

    def _number(self, data: Bytes, bounds: Ints) -> NDArray[np.uint32]:
        """Each span's number in the cache, which then has its ids."""
        if self._spans > _MOST_SPANS or 8 * self._text_used > _MOST_BYTES or self._ids_used > _MOST_IDS:
            self._clear()
        self._text = _grown(self._text, self._text_used, self._text_used + int(bounds[-1] - bounds[0]) // 4 + 1)
        numbers, new = np.empty(len(bounds) - 1, np.uint32), np.empty(len(bounds) - 1, np.int32)
        try:
            cache = self._slots, self._keys, self._text, self._text_starts, self._spans, self._text_used
            found, self._text_used = _look_up(data, bounds, *cache, _MASKS, numbers, new)
            if found:
                self._learn(data, bounds[new[:found]], bounds[new[:found] + 1])
        except BaseException:
            self._clear()  # It has spans without ids.
            raise
        return numbers

    def _learn(self, data: Bytes, starts: Ints, stops: Ints) -> None:
        symbols, bounds, firsts = self._pipeline.alphabet.spell(data, starts, stops)
        self._pipeline.model(symbols, bounds)
        numbers, counts = np.arange(self._spans, self._spans + len(starts)), np.diff(bounds[firsts])
        self._keep(slice(self._spans, self._spans + len(starts)), symbols[: bounds[-1]], counts)
        if self._pipeline.leaves_spans and len(left := np.flatnonzero(counts == 0)):
            places = zip(starts[left].tolist(), stops[left].tolist(), strict=True)
            texts = [str(data.data[start:stop], "utf-8") for start, stop in places]
            self._keep(numbers[left], *encode_whole(self._tokenizer, texts))
        self._spans += len(starts)

    def _keep(self, numbers: Any, ids: NDArray[Any], counts: NDArray[Any]) -> None:
        start, self._ids_used = self._ids_used, self._ids_used + len(ids)
        self._ids = _grown(self._ids, start, self._ids_used + _COPIED)
        self._ids[start : self._ids_used] = ids
        self._id_ranges[numbers, 0], self._id_ranges[numbers, 1] = start + np.cumsum(counts) - counts, counts


def _grown(values: NDArray[Any], used: int, needed: int) -> NDArray[Any]:
    if needed <= len(values):
        return values
    larger = np.empty(max(needed, 2 * len(values)), values.dtype)
    larger[:used] = values[:used]
    return larger


@njit(cache=True)
def _eight_bytes(data: Bytes, at: Any) -> Any:
    """The compiler makes one load of this."""
    value = uint64(0)
    for index in range(8):
        value |= uint64(data[at + uint64(index)]) << uint64(8 * index)
    return value


@njit(cache=True)
def _look_up(
    data: Bytes,
    bounds: Ints,
    slots: NDArray[np.uint32],
    keys: Longs,
    text: Longs,
    text_starts: NDArray[np.uint32],
    spans: int,
    text_used: int,
    masks: Longs,
    numbers: NDArray[np.uint32],
    new: Ints,
) -> tuple[int, int]:
    """Number the spans, and list those that are `new`. Returns how many those are, and how much of `text` is used.

    A short span's key is its bytes and size. A long one's is its hash and size, and its bytes are compared too.
    """
    found, one, eight, multiplier = 0, uint64(1), uint64(8), uint64(0x9E3779B97F4A7C15)
    for span in range(len(numbers)):
        start = uint64(bounds[uint64(span)])
        size = uint64(bounds[uint64(span + 1)]) - start
        parts = 0
        if size <= uint64(_SHORT):
            low = _eight_bytes(data, start) & masks[size, 0]
            high = _eight_bytes(data, start + eight) & masks[size, 1] | size << uint64(56)
        else:
            low, high, parts = uint64(0), size, int64(size + uint64(7)) >> 3
            for part in range(parts):  # The last overlaps the one before.
                value = _eight_bytes(data, start + min(eight * uint64(part), size - eight))
                text[uint64(text_used + part)] = value
                low = (low ^ low >> uint64(29) ^ value) * multiplier
        mixed = (low ^ high * uint64(0xC2B2AE3D27D4EB4F)) * multiplier
        slot = (mixed >> uint64(43)) & uint64(_SLOTS - 1)
        while True:
            number = uint64(slots[slot])
            if not number:
                break
            if keys[number + number] == low and keys[number + number + one] == high:
                part = 0
                while part < parts and text[uint64(text_starts[number] + part)] == text[uint64(text_used + part)]:
                    part += 1
                if part == parts:
                    break
            slot = slot + one & uint64(_SLOTS - 1)
        if not number:
            number = uint64(spans + found)
            slots[slot] = number
            keys[number + number], keys[number + number + one], text_starts[number] = low, high, text_used
            new[uint64(found)] = span
            found, text_used = found + 1, text_used + parts
        numbers[uint64(span)] = number
    return found, text_used


@njit(cache=True)
def _gather(
    numbers: NDArray[np.uint32],
    ranges: NDArray[np.uint32],
    known: NDArray[Any],
    stops: Ints,
    ends: NDArray[np.int64],
    ids: NDArray[Any],
    count: int,
) -> int:
    """Append the spans' ids, and note the count at each of `stops`. Returns the last count, or -1 if `ids` is full."""
    start = 0
    for document in range(len(stops) + 1):
        stop = int64(stops[document]) if document < len(stops) else len(numbers)
        for span in range(start, stop):
            number = numbers[uint64(span)]
            at, end = int64(ranges[number, 0]), count + ranges[number, 1]
            if end + _COPIED > len(ids):
                return -1
            while True:
                a, b, c, d = known[uint64(at)], known[uint64(at + 1)], known[uint64(at + 2)], known[uint64(at + 3)]
                ids[uint64(count)], ids[uint64(count + 1)], ids[uint64(count + 2)], ids[uint64(count + 3)] = a, b, c, d
                at, count = at + _COPIED, count + _COPIED
                if count >= end:
                    break
            count = end
        if document < len(stops):
            ends[document] = count
        start = stop
    return count
