"""An Arrow file's index: what a loader must know of its rows, and how to fetch and verify a few of them.

`push` writes one beside each file. A column's values are cut between rows into pages, and each page has a hash.
"""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import zstandard
from blake3 import blake3
from numpy.typing import NDArray

from data_assets.store import tables

INDEX_SUFFIX = ".index"
# The block shuffle is made of pages, so saved states depend on these.
_MOST_PAGES = 512
_LEAST_PAGE_BYTES = 1024
_HASH_BYTES = 16


def index_role(role: str) -> str:
    return f"index of {role}"


def page_bytes(size: int) -> int:
    """For a column of this many bytes. A row belongs to the page in which it starts."""
    return max(_LEAST_PAGE_BYTES, -(-size // _MOST_PAGES))


def first_rows(offsets: NDArray[np.int32], width: int, pages: int = 1) -> NDArray[np.int64]:
    """The row at which each run of so many pages starts, and then the number of rows."""
    runs = offsets[:-1].astype(np.int64) * width // (pages * page_bytes(int(offsets[-1]) * width))
    return np.append(np.flatnonzero(np.diff(runs, prepend=-1)), len(runs))


class ColumnIndex(msgspec.Struct, frozen=True):
    start: int  # Where its values lie in the file.
    dtype: str
    steps: bytes  # Each row's length less the one before: shards are sorted by length, so these compress well.
    hashes: bytes
    last: bytes  # Each row's last value, where that was asked for.


class Index(msgspec.Struct, frozen=True):
    splits: list[str]
    split_of_row: bytes
    columns: dict[str, ColumnIndex]

    def rows_in(self, split: str) -> NDArray[np.int32]:
        return np.flatnonzero(np.frombuffer(self.split_of_row, "<i4") == self.splits.index(split)).astype(np.int32)


@dataclass(frozen=True)
class Pages:
    """One column's."""

    index: ColumnIndex
    offsets: NDArray[np.int32]
    rows: NDArray[np.int64]  # The first of each page, and then the end.
    width: int

    @staticmethod
    def of(index: ColumnIndex) -> "Pages":
        lengths, width = np.cumsum(np.frombuffer(index.steps, "<i4")), np.dtype(index.dtype).itemsize
        offsets = np.cumulative_sum(lengths, include_initial=True).astype(np.int32)
        return Pages(index, offsets, first_rows(offsets, width), width)

    def covering(self, first_row: int, last_row: int) -> range:
        first, stop = self.rows.searchsorted([first_row, last_row], "right").tolist()
        return range(first - 1, stop)

    def bounds(self, pages: range) -> list[int]:
        """Where these pages start and end, in bytes from the column's start."""
        return [offset * self.width for offset in self.offsets[self.rows[pages.start : pages.stop + 1]].tolist()]

    def match(self, pages: range, data: memoryview) -> bool:
        bounds, expected = self.bounds(pages), self.index.hashes[pages.start * _HASH_BYTES : pages.stop * _HASH_BYTES]
        return len(data) == bounds[-1] - bounds[0] and _hashes(data, bounds) == expected


def _hashes(data: memoryview, bounds: list[int]) -> bytes:
    base = bounds[0]
    return b"".join(blake3(data[a - base : b - base]).digest(_HASH_BYTES) for a, b in pairwise(bounds))


def make_index(path: Path, *, with_last: bool = False) -> bytes:
    """Of the file's list columns or, if it has none, of its strings."""
    with pa.memory_map(str(path)) as source:
        whole = source.read_buffer()
    batch = pa.ipc.open_stream(whole).read_next_batch()
    names = [field.name for field in batch.schema if pa.types.is_list(field.type)]
    columns = {}
    for name in names or [field.name for field in batch.schema if field.type == pa.string() and field.name != "split"]:
        values, offsets = tables.ragged(batch[name])
        bounds = (offsets[first_rows(offsets, values.itemsize)].astype(np.int64) * values.itemsize).tolist()
        columns[name] = ColumnIndex(
            values.ctypes.data - whole.address if len(values) else 0,
            values.dtype.str,
            np.diff(np.diff(offsets), prepend=0).astype("<i4").tobytes(),
            _hashes(values.view(np.uint8).data, bounds),
            values[offsets[1:] - 1].tobytes() if with_last and len(values) else b"",
        )
    splits = batch["split"].dictionary_encode()
    index = Index(splits.dictionary.to_pylist(), splits.indices.to_numpy().astype("<i4").tobytes(), columns)
    return zstandard.compress(msgspec.msgpack.encode(index))


def read_index(data: bytes) -> Index:
    return msgspec.msgpack.decode(zstandard.decompress(data), type=Index)
