"""Encoding by span. Text is cut where its ids cannot depend on what is around, and each distinct span is encoded once.

Spans are numbered in a hash table that outlives the call. A new one goes to our own model or, if it has a character
that its neighbours may change, to `tokenizers`.
"""

import threading
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tokenizers
from numba import int64, njit, uint64
from numpy.typing import NDArray

from data_assets.store import tables
from data_assets.tokenization.alphabet import Bytes, Ints, eight_bytes, padded
from data_assets.tokenization.pieces import Encoded, encode_whole
from data_assets.tokenization.pipelines import read_pipeline

Longs = NDArray[np.uint64]

_BLOCK_SPANS = 1 << 16  # Taken at a time, so that what is known of them stays in the processor's cache.
_SLOT_BITS = 20
# With more spans, bytes of long ones, or ids than these, the cache starts afresh.
_MOST_SPANS, _MOST_BYTES, _MOST_IDS = 600_000, 16 << 20, 6 << 20
# A span's key is `low` and `high`, which is 0 in an empty slot. `text` is where a long one's bytes are.
_SLOT = np.dtype([("low", "u8"), ("high", "u8"), ("start", "u4"), ("count", "u4"), ("text", "i8")])
_SHORT = 15  # A span of at most this many bytes is its own key.
_MASKS = np.frombuffer(b"".join((b"\xff" * size).ljust(16, b"\0") for size in range(_SHORT + 1)), "<u8")
_MULTIPLIER = 0x9E3779B97F4A7C15
_RUN = np.dtype([(f"part{n}", "u8") for n in range(4)])  # Ids are copied in runs of this size, however few a span has.


class SpanEncoder:
    def __init__(self, tokenizer: tokenizers.Tokenizer) -> None:
        """Raises `UnsupportedError` for a tokenizer of any other form than those in `pipelines`."""
        spec = msgspec.json.decode(tokenizer.to_str())
        self._tokenizer, self._pipeline = tokenizer, read_pipeline(spec)
        self._lock = threading.Lock()
        self.one_word, vocabulary = self._pipeline.one_word, spec["model"]["vocab"]
        ids = vocabulary.values() if isinstance(vocabulary, dict) else range(len(vocabulary))  # Unigram's is a list.
        highest = max([0, *ids, *(token["id"] for token in spec["added_tokens"])])
        self._id_type: Any = np.uint16 if highest < 1 << 16 else np.uint32
        self._clear()

    def _clear(self) -> None:
        slots = np.zeros((_SLOT.itemsize << _SLOT_BITS) + 64, np.uint8)
        self._slots = slots[-slots.ctypes.data % 64 :][: len(slots) - 64].view(_SLOT)  # None spans two cache lines.
        self._text, self._ids = np.empty(0, np.uint64), np.empty(_RUN.itemsize, self._id_type)
        self._spans = self._text_used = self._ids_used = 0

    def encode(self, text: pa.Array) -> Encoded:
        """The ids, without added special tokens, and how many belong to each text."""
        pattern = self._pipeline.leaves_texts
        if not pattern or not (left := pc.match_substring_regex(text, pattern)).true_count:
            return self._encode(text)
        ids, lengths = self._encode(pc.if_else(left, "", text))
        rows = np.flatnonzero(left)
        starts = np.cumsum(lengths)[rows]
        more, lengths[rows] = encode_whole(self._tokenizer, text.take(rows).to_pylist())
        return np.insert(ids, starts.repeat(lengths[rows]), more), lengths

    def _encode(self, text: pa.Array) -> Encoded:
        data, edges = tables.ragged(self._with_spaces(text))
        data, edges = padded(data[edges[0] : edges[-1]]), (edges - edges[0]).astype(np.int32)
        ids, count, ends = np.empty(len(data) + _RUN.itemsize, self._id_type), 0, np.zeros(len(edges), np.int64)
        with self._lock:
            bounds, firsts = self._pipeline.alphabet.split(data, edges)
            for start in range(0, len(bounds) - 1, _BLOCK_SPANS):
                places = self._find(data, bounds[start : start + _BLOCK_SPANS + 1])
                first, stop = np.searchsorted(firsts, [start, start + len(places)], side="right")
                block = places, self._slots, _runs(self._ids), firsts[first:stop] - np.int32(start), ends[first:stop]
                while (after := _gather(*block, _runs(ids), _RUN.itemsize // ids.itemsize, count)) < 0:
                    ids = _grown(ids, count, 2 * len(ids))  # Few texts have more ids than bytes.
                count = after
        return ids[:count], np.diff(ends)

    def stable_prefix(self, text: str) -> str:
        """All but the last spans, which more text may change."""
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

    def _find(self, data: Bytes, bounds: Ints) -> Ints:
        """Each span's slot in the cache, which then has its ids."""
        if self._spans > _MOST_SPANS or 8 * self._text_used > _MOST_BYTES or self._ids_used > _MOST_IDS:
            self._clear()
        self._text = _grown(self._text, self._text_used, self._text_used + int(bounds[-1] - bounds[0]) // 4 + 1)
        places, new = np.empty((2, len(bounds) - 1), np.int32)
        try:
            cache = self._slots, self._text, self._text_used
            found, self._text_used = _look_up(data, bounds, *cache, _MASKS, places, new)
            if len(new := new[:found]):
                self._learn(data, bounds[new], bounds[new + 1], places[new])
        except BaseException:
            self._clear()  # It has spans without ids.
            raise
        return places

    def _learn(self, data: Bytes, starts: Ints, stops: Ints, places: Ints) -> None:
        symbols, bounds, firsts = self._pipeline.alphabet.spell(data, starts, stops)
        self._pipeline.model(symbols, bounds)
        self._keep(places, symbols[: bounds[-1]], counts := np.diff(bounds[firsts]))
        if self._pipeline.leaves_spans and len(left := np.flatnonzero(counts == 0)):
            ranges = zip(starts[left].tolist(), stops[left].tolist(), strict=True)
            texts = [str(data.data[start:stop], "utf-8") for start, stop in ranges]
            self._keep(places[left], *encode_whole(self._tokenizer, texts))
        self._spans += len(places)

    def _keep(self, places: Ints, ids: NDArray[Any], counts: NDArray[Any]) -> None:
        start, self._ids_used = self._ids_used, self._ids_used + len(ids)
        self._ids = _grown(self._ids, start, self._ids_used + _RUN.itemsize)
        self._ids[start : self._ids_used] = ids
        self._slots["start"][places], self._slots["count"][places] = start + np.cumsum(counts) - counts, counts


def _grown(values: NDArray[Any], used: int, needed: int) -> NDArray[Any]:
    if needed <= len(values):
        return values
    larger = np.empty(max(needed, 2 * len(values)), values.dtype)
    larger[:used] = values[:used]
    return larger


def _runs(ids: NDArray[Any]) -> NDArray[np.void]:
    """A view with the run that starts at each id."""
    return np.ndarray(len(ids) - _RUN.itemsize // ids.itemsize + 1, _RUN, ids, strides=[ids.itemsize])


@njit(cache=True)
def _look_up(
    data: Bytes,
    bounds: Ints,
    slots: NDArray[np.void],
    text: Longs,
    text_used: int,
    masks: Longs,
    places: Ints,
    new: Ints,
) -> tuple[int, int]:
    """Find the spans' slots, and list those that are `new`. Returns how many those are, and how much of `text` is used.

    A short span's key is its bytes and size. A long one's is its hash and size, and its bytes are compared too.
    """
    found, eight = 0, uint64(8)
    for span in range(len(places)):
        start = uint64(bounds[uint64(span)])
        size = uint64(bounds[uint64(span + 1)]) - start
        if size <= uint64(_SHORT):
            low, parts = eight_bytes(data, start) & masks[size + size], 0
            high = eight_bytes(data, start + eight) & masks[size + size + uint64(1)] | size << uint64(56)
        else:
            low, high, parts = uint64(0), size, int64(size + uint64(7)) >> 3
            for part in range(parts):  # The last overlaps the one before.
                value = eight_bytes(data, start + min(eight * uint64(part), size - eight))
                text[uint64(text_used + part)] = value
                low = (low ^ low >> uint64(29) ^ value) * uint64(_MULTIPLIER)
        place = (low ^ high * uint64(0xC2B2AE3D27D4EB4F)) * uint64(_MULTIPLIER) >> uint64(64 - _SLOT_BITS)
        while True:
            slot = slots[place]
            if slot["low"] == low and slot["high"] == high:
                part = 0
                while part < parts and text[uint64(slot["text"] + part)] == text[uint64(text_used + part)]:
                    part += 1
                if part == parts:
                    break
            elif not slot["high"]:
                slot["low"], slot["high"], slot["text"] = low, high, text_used
                new[uint64(found)] = span
                found, text_used = found + 1, text_used + parts
                break
            place = place + uint64(1) & uint64((1 << _SLOT_BITS) - 1)
        places[uint64(span)] = place
    return found, text_used


@njit(cache=True)
def _gather(
    places: Ints,
    slots: NDArray[np.void],
    known: NDArray[np.void],
    stops: Ints,
    ends: NDArray[np.int64],
    runs: NDArray[np.void],
    run: int,
    count: int,
) -> int:
    """Append the spans' ids, and note the count at each of `stops`. Returns the last count, or -1 if `runs` is full."""
    start = 0
    for document in range(len(stops) + 1):
        stop = int(stops[document]) if document < len(stops) else len(places)
        for span in range(start, stop):
            slot = slots[uint64(places[uint64(span)])]
            at, end = int64(slot["start"]), count + slot["count"]
            if end >= len(runs):
                return -1
            runs[uint64(count)] = known[uint64(at)]
            while count + run < end:
                at, count = at + run, count + run
                runs[uint64(count)] = known[uint64(at)]
            count = end
        if document < len(stops):
            ends[document] = count
        start = stop
    return count
