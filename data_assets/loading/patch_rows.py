"""Rows for `patch_batches`: the token before, then as many whole patches as fit in `seq_len` and `max_bytes`.

Where a row ends depends on all the rows before it. So a stream is cut into segments of a fixed number of patches, and
rows start afresh in each. A reader then needs only a bookmark: a segment, and the number of its first row.
"""

import base64
import zlib
from bisect import bisect_left, bisect_right
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from data_assets.entropy.rules import limit_lengths
from data_assets.entropy.tokens import EOS
from data_assets.loading.documents import Column, FileSizes, byte_column
from data_assets.loading.samples import Order, Samples
from data_assets.loading.shuffle import Integers, Pieces, Stream, shuffle_key
from data_assets.loading.snapshot import Snapshot, input_of

_SEGMENT_ROWS = 64  # At the least. Each segment may end with a short row.
_SEGMENT_PATCHES = 1 << 15
_COUNTED_SEGMENTS = 64
_PROBES, _PROBE_ROWS = 256, 8  # The sample that the default `max_bytes` is derived from.
_MOST_PADDING = 0.045  # In that sample, so that it is under 5% in all.
_SLOTS_PER_PADDING = 4


@dataclass(frozen=True)
class Segment:
    """Places are counted in byte tokens from the segment's start."""

    documents: Integers
    bounds: Integers  # Where each document starts, the first perhaps before 0, and where the segment ends.
    lengths: NDArray[np.int32]
    cuts: Integers  # The patch and the place at which each row's targets start, and then the end.


@dataclass(frozen=True)
class RowPacker:
    """Cuts segments into rows, reading patch lengths alone."""

    column: Column
    counts: NDArray[np.int32]  # Each document's patches, from when a stream has opened its file.
    extra_tokens: int
    patches: int  # To a row, not counting the token before.
    max_bytes: int

    @property
    def segment_size(self) -> int:
        return self.patches * max(_SEGMENT_ROWS, _SEGMENT_PATCHES // self.patches)

    def segment(self, stream: Stream, cycle: int, index: int) -> Segment:
        # The first segment has one patch more: the stream's first token is no target, and is mostly a patch alone.
        pieces = stream.cut(cycle, index * self.segment_size + bool(index), (index + 1) * self.segment_size + 1)
        documents, begins, _ = pieces.T
        lengths, firsts = self.read(pieces)
        bounds = np.cumsum(np.append(0, np.add.reduceat(lengths, firsts[:-1], dtype=np.int64)))
        bounds[0] = -int(self.column.stored(documents[0])[: begins[0]].sum(dtype=np.int64))
        start = int(index == 0)
        lengths[0] -= start
        if not lengths.all():
            lengths = lengths[lengths > 0]
        return Segment(documents, bounds, *self.cut(lengths, start))

    def read(self, pieces: Pieces) -> tuple[NDArray[np.int32], Integers]:
        """The pieces' patch lengths, without any token after EOS, and where each piece's begin."""
        documents, begins, ends = pieces.T
        lengths, firsts = self.column.read(pieces), np.cumsum(np.append(0, ends - begins))
        lengths[firsts[1:][ends == self.counts[documents]] - 1] -= self.extra_tokens
        return lengths, firsts

    def cut(self, lengths: NDArray[np.int32], start: int = 0) -> tuple[NDArray[np.int32], Integers]:
        """A segment's `lengths` and `cuts`."""
        if lengths.max(initial=0) > self.max_bytes:
            lengths, _ = limit_lengths(lengths, self.max_bytes)
        return lengths, _cuts(lengths, start, self.patches, self.max_bytes)


@njit(cache=True)
def _cuts(lengths: NDArray[np.int32], start: int, patches: int, max_bytes: int) -> Integers:
    cuts, found, patch, place = np.empty((len(lengths) + 1, 2), np.int64), 0, 0, start
    while True:
        cuts[found, 0], cuts[found, 1], found = patch, place, found + 1
        if patch == len(lengths):
            return cuts[:found].copy()
        size = 0
        for length in lengths[patch : patch + patches]:
            if size + length > max_bytes:
                break
            size, patch = size + length, patch + 1
        place += size


def default_max_bytes(packer: RowPacker, streams: list[tuple[Stream, int]]) -> int:
    """The widest rows with little padding, judged by so many probes of each stream.

    Padding that buys too few patch slots is not allowed either, so patches of one size get none. Wider rows have more
    padding and fewer unused slots, so bisection finds the width. It is at least half that of a row of mean patches.
    """
    samples = [_probe(packer, stream, probes) for stream, probes in streams if probes]
    shares = np.array([probes for _, probes in streams if probes]) / _PROBES
    tokens = np.array([sum(int(lengths.sum(dtype=np.int64)) for lengths in sample) for sample in samples])
    patches = np.array([sum(map(len, sample)) for sample in samples])

    def is_too_wide(width: int) -> bool:
        cut = replace(packer, max_bytes=width).cut
        rows = np.array([sum(len(cut(lengths)[1]) - 1 for lengths in sample) for sample in samples])
        padding, unused = 1 - shares @ (tokens / rows) / width, 1 - shares @ (patches / rows) / packer.patches
        return bool(padding > min(_MOST_PADDING, unused / _SLOTS_PER_PADDING) + 1e-9)

    full = packer.patches * tokens / patches
    step = 1 << max(0, int(shares @ full).bit_length() - 7)  # Round widths suit a GPU.
    widths = range(max(1, int(full.min()) // (2 * step)) * step, int(full.max()) + step + 1, step)
    return widths[max(0, bisect_left(widths, True, key=is_too_wide) - 1)]


def _probe(packer: RowPacker, stream: Stream, probes: int) -> list[NDArray[np.int32]]:
    """Segments' worth of patch lengths, from places evenly spread: a few huge documents may hold much of a stream."""
    size = _PROBE_ROWS * packer.patches
    stride = max(size, -(-stream.size // probes))
    pieces = np.concatenate([stream.cut(0, start, start + size) for start in range(0, stream.size, stride)])
    lengths = packer.read(pieces)[0]
    stream.close()
    return np.split(lengths := lengths[lengths > 0], range(packer.segment_size, len(lengths), packer.segment_size))


class RowIndex:
    """A stream's rows, numbered through its cycles. It goes forward from a bookmark, and back as far as that."""

    def __init__(self, packer: RowPacker, stream: Stream, segment: int = 0, first_row: int = 0) -> None:
        self._packer, self._stream, self._base = packer, stream, segment
        self.per_cycle = -((1 - stream.size) // packer.segment_size) or 1  # Segments.
        self._first_rows = [first_row]
        self._recent: dict[int, Segment] = {}

    def segment(self, number: int) -> Segment:
        if number not in self._recent:
            segment = self._packer.segment(self._stream, *divmod(number, self.per_cycle))
            self._recent = dict(list(self._recent.items())[-1:]) | {number: segment}
        return self._recent[number]

    def reach(self, stop: int, segments: float = np.inf) -> int:
        """`stop`, or the number of rows in the first `segments` if that is less."""
        firsts = self._first_rows
        while firsts[-1] < stop and (number := self._base + len(firsts) - 1) < segments:
            firsts.append(firsts[-1] + len(self.segment(number).cuts) - 1)
        return min(stop, firsts[int(max(0, min(len(firsts) - 1, segments - self._base)))])

    def locate(self, row: int) -> tuple[int, int]:
        """Its segment, and how many rows of that come before it."""
        self.reach(row + 1)
        index = bisect_right(self._first_rows, row) - 1
        return self._base + index, row - self._first_rows[index]


class PatchRows(Samples):
    def __init__(self, snapshot: Snapshot, order: Order, *, seq_len: int, max_bytes: int | None) -> None:
        documents = order.documents(snapshot, "patches", order.split)
        column = documents.column("patches", "patch_lengths")
        extra_tokens = input_of(snapshot.store, snapshot.manifests[0], "patcher").report["extra_tokens"]
        packer = RowPacker(column, np.zeros(len(documents), np.int32), extra_tokens, seq_len - 1, 2**31 - 1)
        self._bytes, self._weighted = byte_column(documents), bool(order.weights)
        self._is_derived = max_bytes is None

        def counts_in(file: int) -> NDArray[np.int32]:
            counts = packer.counts[documents.file_starts[file] : documents.file_starts[file + 1]]
            counts[:] = column.lengths_in(file)
            return counts

        totals = np.array([part.counts[f"patches:{order.split}"] for part in documents.own_parts], np.int64)
        super().__init__(documents, FileSizes(totals, counts_in), order)
        if max_bytes is None:  # From a shuffle of its own, so that every seed gives the same shape.
            numbers = [documents.partitions[name] for name in self._weights] or [range(len(documents))]
            streams = [self._stream(each, shuffle_key("max_bytes")).sample() for each in numbers]
            max_bytes = default_max_bytes(packer, list(zip(streams, self.mix.taken(_PROBES).tolist(), strict=True)))
        self.max_bytes, self._packer = max_bytes, replace(packer, max_bytes=max_bytes)
        self._row_indexes = [RowIndex(self._packer, stream) for stream in self.streams]

    @property
    def derived(self) -> dict[str, int]:
        return {"max_bytes": self.max_bytes} if self._is_derived else {}

    def total(self, epochs: int) -> int:
        raise TypeError("patch_batches has no len(): where a row ends depends on the patches in it")

    def reach(self, stop: int, epochs: int) -> int:
        if self._weighted:
            return min(stop, epochs * self.per_epoch)
        return self._row_indexes[0].reach(stop, epochs * self._row_indexes[0].per_cycle)

    @cached_property
    def per_epoch(self) -> int:  # type: ignore[override]
        """The rows of an epoch without weights: counted if it is short, and else scaled up from its start."""
        row_index = RowIndex(self._packer, self.whole)
        rows = row_index.reach(2**62, min(row_index.per_cycle, _COUNTED_SEGMENTS))
        self.whole.close()
        return max(rows, rows * self.whole.size // (_COUNTED_SEGMENTS * self._packer.segment_size + 1))

    def bookmarks(self, position: int) -> str:
        places = [
            row_index.locate(row)
            for row_index, row in zip(self._row_indexes, self.mix.taken(position).tolist(), strict=True)
        ]
        by_byte = np.array(places, "<u8").view(np.uint8).T  # Most of these rows are zeros.
        return base64.b85encode(zlib.compress(by_byte.tobytes(), 9)).decode()

    def restore(self, position: int, bookmarks: str) -> None:
        if not bookmarks:
            self._row_indexes = [RowIndex(self._packer, stream) for stream in self.streams]
            return
        by_byte = np.frombuffer(zlib.decompress(base64.b85decode(bookmarks)), np.uint8).reshape(16, -1)
        places = by_byte.T.copy().view("<u8").tolist()
        self._row_indexes = [
            RowIndex(self._packer, stream, segment, row - before)
            for stream, row, (segment, before) in zip(
                self.streams, self.mix.taken(position).tolist(), places, strict=True
            )
        ]

    def read(self, first: int, count: int, rows: int) -> dict[str, Any]:
        width = self._packer.max_bytes
        x, y = np.zeros((2, rows, width), np.int64)
        lengths = np.zeros((rows, self._packer.patches + 1), np.int64)
        lengths[:, 0], lengths[count:, 1] = 1, width
        for stream, start, places in self.mix.runs(first, count):
            while len(places):
                number, row = self._row_indexes[stream].locate(start)
                segment = self._row_indexes[stream].segment(number)
                cuts = segment.cuts[row : row + len(places) + 1].tolist()
                before = cuts[0][1] - 1
                tokens = self._tokens(segment, before, cuts[-1][1])
                for place, (patch, begin), (stop, end) in zip(places.tolist(), cuts, cuts[1:], strict=False):
                    x[place, : end - begin] = tokens[begin - before - 1 : end - before - 1]
                    y[place, : end - begin] = tokens[begin - before : end - before]
                    lengths[place, 1 : stop - patch + 1] = segment.lengths[patch:stop]
                    lengths[place, stop - patch] += width - (end - begin)
                start, places = start + len(cuts) - 1, places[len(cuts) - 1 :]
        return {"x": x, "y": y, "mask": y != 0, "patch_lengths": lengths}

    def _tokens(self, segment: Segment, start: int, stop: int) -> NDArray[np.int32]:
        if start < segment.bounds[0]:  # The token before a document is the last one's EOS.
            return np.append(np.int32(EOS), self._tokens(segment, start + 1, stop))
        low, high = segment.bounds.searchsorted([start + 1, stop]).tolist()
        bounds = segment.bounds[low - 1 : high + 1]
        pieces = np.empty((len(bounds) - 1, 3), np.int64)
        pieces[:, 0], pieces[:, 1], pieces[:, 2] = segment.documents[low - 1 : high], 0, np.diff(bounds)
        pieces[0, 1], pieces[-1, 2] = start - bounds[0], stop - bounds[-2]
        return self._bytes.read(pieces)
