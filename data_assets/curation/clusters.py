"""Which of some linked documents survive.

They are taken in the order of survival, and each is compared with the kept ones that share a band with it. So a
document is dropped only for a kept one that it is similar to, and a crowd of copies costs one comparison each.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryFile

import numba
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from data_assets.curation.candidates import keys_of
from data_assets.curation.signatures import Keys, Words, similar
from data_assets.store.layout import Store
from data_assets.store.sql import cursor, parquet_scan
from data_assets.store.tables import map_arrow, one_batch, ragged

_MEMORY_LIMIT = "200MB"  # Past this, DuckDB sorts on disk.
_BATCH_ROWS = 1 << 16
_NEIGHBOURS = 16  # Of the kept documents that share one band, the latest so many are compared with.
# It does not depend on how files were grouped into chunks.
_ORDER = ("tier", "train", "rank", "source_file", "source_row")

Indices = NDArray[np.int32]


def losers(members: Sequence[Path], threshold: float, scratch: Path) -> pa.Table:
    """The dropped ones among whole components, each with its survivor."""
    pieces, ends = [], [np.zeros(1, np.int64)]
    with TemporaryFile(dir=scratch) as file:  # The sketches are most of the data, and stay on disk.
        for batch in map(map_arrow, members):
            if "sketch" in batch.schema.names:
                values, offsets = ragged(batch["sketch"])
                file.write(values.data)
                ends.append(offsets[1:] + ends[-1][-1])
                batch = batch.drop_columns(["sketch"])
            pieces.append(batch)
        file.write(bytes(4))  # An empty file cannot be mapped.
        file.flush()
        sketches = np.asarray(np.memmap(file, np.uint32, "r"))
    rows = one_batch(pa.Table.from_batches(pieces))
    order = pc.sort_indices(rows, [(name, "ascending") for name in _ORDER]).to_numpy().astype(np.int32)
    identity, bands = keys_of(rows)
    buckets = np.empty(bands.shape, np.int32)
    for band in range(bands.shape[1]):
        buckets[:, band] = np.where(bands[:, band], pa.array(bands[:, band]).dictionary_encode().indices, -1)
    copies = rows["identity"].dictionary_encode().indices.to_numpy()
    survivors = _survivors(order, copies, buckets, sketches, np.concatenate(ends), threshold)

    dropped = np.flatnonzero(survivors != np.arange(len(rows)))
    named = rows.select(["chunk", "row", "partition", "id", "text_hash"])
    lost, won = named.take(dropped), named.take(survivors[dropped])
    return pa.table(
        {name: lost[name] for name in ("chunk", "row", "partition", "id")}
        | {
            "reason": pc.if_else(pc.equal(lost["text_hash"], won["text_hash"]), "duplicate", "near_duplicate"),
            "duplicate_of": won["id"],
            "kept_in": won["partition"],
            "text": identity[dropped, 0],
        }
    )


@numba.njit(cache=True)
def _survivors(
    order: Indices, copies: Indices, buckets: Indices, sketches: Words, ends: Keys, threshold: float
) -> Indices:
    """Each document's survivor, which for a kept one is itself. Equal texts have the same number in `copies`."""
    count, bands = buckets.shape
    survivors, compared_with = np.full(count, -1, np.int32), np.full(count, -1, np.int32)
    latest, earlier = np.full((count, bands), -1, np.int32), np.empty((count, bands), np.int32)  # Lists of the kept.
    for this in order:
        if survivors[copies[this]] >= 0:
            continue
        survivor = this
        for band in range(bands):
            own = sketches[ends[this] : ends[this + 1]]
            other = latest[buckets[this, band], band] if buckets[this, band] >= 0 else -1
            for _ in range(_NEIGHBOURS):
                if other < 0 or survivor != this:
                    break
                if compared_with[other] != this and similar(sketches[ends[other] : ends[other + 1]], own, threshold):
                    survivor = other
                compared_with[other] = this
                other = earlier[other, band]
        survivors[copies[this]] = survivor
        for band in range(bands if survivor == this else 0):
            bucket = buckets[this, band]
            if bucket >= 0:
                earlier[this, band] = latest[bucket, band]
                latest[bucket, band] = this
    return survivors[copies]


def by_chunk(store: Store, found: Sequence[Path]) -> Iterator[tuple[int, pa.Table]]:
    """The rows that `losers` gave, in order, for each chunk that has any."""
    with cursor(store, threads=1, memory_limit=_MEMORY_LIMIT) as database:
        batches = database.sql(f'FROM {parquet_scan(found)} ORDER BY chunk, "row"').to_arrow_reader(_BATCH_ROWS)
        for index, pieces in groupby(_pieces(batches), itemgetter(0)):
            yield index, pa.Table.from_batches(piece for _, piece in pieces).combine_chunks()


def _pieces(batches: pa.RecordBatchReader) -> Iterator[tuple[int, pa.RecordBatch]]:
    for batch in batches:
        indices, starts = np.unique(batch["chunk"].to_numpy(), return_index=True)
        for index, (start, stop) in zip(indices, pairwise([*starts, len(batch)]), strict=True):
            yield int(index), batch[start:stop]
