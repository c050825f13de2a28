"""Joining near duplicates into clusters, over a whole partition.

For each band DuckDB sorts the documents whose key may be shared, on disk if need be. A document is compared with the
few before it that have the same key, so a key that very many share costs no more for each than a rare one. The
sketches and the clusters lie in mapped scratch files.
"""

import mmap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryFile

import duckdb
import numba
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from data_assets.curation.signatures import Words, similar
from data_assets.store.tables import map_arrow, ragged

_NEIGHBOURS = 8
_BATCH_ROWS = 1 << 14
_MOST_SLOT_BITS = 27
_ENTRIES = pa.schema([(name, pa.int64()) for name in ("key", "next_key", "position", "start", "stop")])
_LINKS = pa.schema([("position", pa.int64()), ("root", pa.int64())])

Positions = NDArray[np.int64]  # Of documents in their partition.


def near_links(
    database: duckdb.DuckDBPyConnection,
    signatures: Sequence[Path],
    left_out: Iterable[Positions],
    threshold: float,
    scratch: Path,
) -> pa.RecordBatchReader:
    """Each document of a cluster but its first, as `position`, beside that first one, as `root`."""
    with TemporaryFile(dir=scratch) as sketch_file, TemporaryFile(dir=scratch) as parent_file:
        count = bands = 0
        for batch in map(map_arrow, signatures):
            sketch_file.write(ragged(batch["sketch"])[0].data)
            parent_file.write(np.arange(count, count + len(batch), dtype=np.int64).data)
            count, bands = count + len(batch), batch.num_columns - 1
        sketch_file.write(bytes(4))  # An empty file cannot be mapped.
        sketch_file.flush()
        parent_file.flush()
        mapped = mmap.mmap(sketch_file.fileno(), 0, access=mmap.ACCESS_READ)
        parents = np.frombuffer(mmap.mmap(parent_file.fileno(), 0), np.int64)
    for positions in left_out:
        parents[positions] = -1

    for band in range(bands):
        entries = _entries(signatures, f"band_{band}", f"band_{(band + 1) % bands}", parents)
        database.register("entries", pa.RecordBatchReader.from_batches(_ENTRIES, entries))
        # The next band's key brings the most similar documents of a crowded key side by side.
        ordered = database.sql("SELECT key, position, start, stop FROM entries ORDER BY key, next_key, position")
        before = np.empty((0, 4), np.int64)
        for batch in ordered.to_arrow_reader(_BATCH_ROWS):
            rows = np.concatenate([before, np.column_stack(batch.columns)])
            _join_neighbours(rows, len(before), np.frombuffer(mapped, np.uint32), threshold, parents)
            before = rows[-_NEIGHBOURS:]
            mapped.madvise(mmap.MADV_DONTNEED)  # The system may cache the sketches; this process need not hold them.
    return pa.RecordBatchReader.from_batches(_LINKS, _links(parents))


def _entries(signatures: Sequence[Path], band: str, next_band: str, parents: Positions) -> Iterator[pa.RecordBatch]:
    # Most keys are one document's alone. A tally by their top bits shows that of nearly all, and spares sorting them.
    bits = min(len(parents).bit_length() + 3, _MOST_SLOT_BITS)
    tallies, shift = np.zeros(1 << bits, np.uint8), np.uint64(64 - bits)
    for batch in map(map_arrow, signatures):
        _count_to_two(batch[band].to_numpy() >> shift, tallies)
    position = start = 0
    for batch in map(map_arrow, signatures):
        offsets = ragged(batch["sketch"])[1].astype(np.int64) + start
        shared = tallies[batch[band].to_numpy() >> shift] > 1
        rows = np.flatnonzero(shared & (np.diff(offsets) > 0) & (parents[position : position + len(batch)] >= 0))
        keys = [batch[name].to_numpy()[rows].view(np.int64) for name in (band, next_band)]
        yield pa.record_batch([*keys, rows + position, offsets[rows], offsets[rows + 1]], _ENTRIES)
        position, start = position + len(batch), int(offsets[-1])


def _links(parents: Positions) -> Iterator[pa.RecordBatch]:
    for first in range(0, len(parents), _BATCH_ROWS):
        own = parents[first : first + _BATCH_ROWS]
        positions = first + np.flatnonzero((own >= 0) & (own != np.arange(first, first + len(own))))
        roots = parents[positions]
        while not np.array_equal(roots, above := parents[roots]):
            parents[positions] = roots = above
        yield pa.record_batch([positions, roots], _LINKS)


@numba.njit(cache=True)
def _count_to_two(slots: NDArray[np.uint64], tallies: NDArray[np.uint8]) -> None:
    for slot in slots:
        tallies[slot] += tallies[slot] < 2


@numba.njit(cache=True)
def _root(parents: Positions, position: int) -> int:
    while parents[position] != position:
        parents[position] = parents[parents[position]]
        position = parents[position]
    return position


@numba.njit(cache=True)
def _join_neighbours(
    rows: NDArray[np.int64], first: int, sketches: Words, threshold: float, parents: Positions
) -> None:
    for this in range(first, len(rows)):
        for other in range(this - 1, this - _NEIGHBOURS - 1, -1):
            if other < 0 or rows[other, 0] != rows[this, 0]:
                break
            left, right = _root(parents, rows[other, 1]), _root(parents, rows[this, 1])
            if left != right and similar(
                sketches[rows[other, 2] : rows[other, 3]], sketches[rows[this, 2] : rows[this, 3]], threshold
            ):
                parents[max(left, right)] = min(left, right)
