"""Which documents of a partition repeat another, and which one of each cluster survives. No text is read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby, pairwise
from operator import itemgetter
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa

from data_assets.curation.tables import DROPPED
from data_assets.store.layout import Store
from data_assets.store.sql import cursor, parquet_scan

MEMORY_LIMIT = "400MB"  # Past this, DuckDB sorts and joins on disk.
_BATCH_ROWS = 1 << 16

_COPIES = """
CREATE TEMP TABLE links AS
SELECT position, root
FROM candidates JOIN (SELECT text_hash, min(position) AS root FROM candidates GROUP BY ALL HAVING count(*) > 1)
USING (text_hash) WHERE position <> root
"""
_ADD_NEAR = """
CREATE TEMP TABLE near_links AS FROM found;
CREATE OR REPLACE TEMP TABLE links AS
SELECT links.position, coalesce(near_links.root, links.root) AS root
FROM links LEFT JOIN near_links ON links.root = near_links.position
UNION ALL FROM near_links
"""
# The order of survival does not depend on how files were grouped into chunks.
_LOSERS = """
SELECT chunk, partition, id, CASE WHEN text_hash = survivor_hash THEN 'duplicate' ELSE 'near_duplicate' END AS reason,
       duplicate_of, 'selection' AS step
FROM (
    SELECT *, first_value(id) OVER cluster AS duplicate_of, first_value(text_hash) OVER cluster AS survivor_hash
    FROM numbered JOIN (FROM links UNION ALL SELECT DISTINCT root, root FROM links) USING (position)
    WINDOW cluster AS (PARTITION BY root ORDER BY split = 'train', source_file, source_row)
)
WHERE id <> duplicate_of ORDER BY position
"""


@dataclass(frozen=True)
class Chunk:
    documents: Path
    hashes: Path  # The file that has `text_hash` as it is now.
    count: int
    dropped: Sequence[Path]  # By earlier steps. Those documents neither survive nor displace another.
    signatures: Path | None


def find_duplicates(store: Store, chunks: Sequence[Chunk], threshold: float | None) -> Iterator[tuple[int, pa.Table]]:
    """The index and the dropped rows of each chunk that has any. With no `threshold`, only equal texts count."""
    with cursor(store, threads=1, memory_limit=MEMORY_LIMIT) as database:
        _number_documents(database, chunks)
        database.execute(_COPIES)
        if threshold:
            from data_assets.curation.clusters import near_links  # Numba is slow to import.

            left_out = "SELECT position FROM links UNION ALL SELECT position FROM numbered SEMI JOIN gone USING (id)"
            positions = (batch[0].to_numpy() for batch in database.sql(left_out).to_arrow_reader(_BATCH_ROWS))
            signatures = [chunk.signatures for chunk in chunks if chunk.signatures]
            database.register("found", near_links(database, signatures, positions, threshold, store.scratch))
            database.execute(_ADD_NEAR)
        for index, pieces in groupby(_by_chunk(database.sql(_LOSERS).to_arrow_reader(_BATCH_ROWS)), itemgetter(0)):
            yield index, pa.Table.from_batches(piece for _, piece in pieces).cast(DROPPED.schema).combine_chunks()


def _number_documents(database: duckdb.DuckDBPyConnection, chunks: Sequence[Chunk]) -> None:
    starts = list(accumulate((chunk.count for chunk in chunks), initial=0))
    gone = [path for chunk in chunks for path in chunk.dropped]
    database.execute(
        f"""
        CREATE TEMP VIEW numbered AS
        SELECT documents.* EXCLUDE (text_hash), now.text_hash FROM (
            SELECT *, file_index::BIGINT AS chunk, {starts}[chunk + 1] + file_row_number AS position
            FROM {parquet_scan([chunk.documents for chunk in chunks])}
        ) AS documents POSITIONAL JOIN (SELECT text_hash FROM {parquet_scan([c.hashes for c in chunks])}) AS now;
        CREATE TEMP VIEW gone AS SELECT id FROM {parquet_scan(gone) if gone else "(SELECT '' AS id WHERE false)"};
        CREATE TEMP VIEW candidates AS FROM numbered ANTI JOIN gone USING (id)
        """
    )


def _by_chunk(batches: pa.RecordBatchReader) -> Iterator[tuple[int, pa.RecordBatch]]:
    for batch in batches:
        indices, starts = np.unique(batch["chunk"].to_numpy(), return_index=True)
        for index, (start, stop) in zip(indices, pairwise([*starts, len(batch)]), strict=True):
            yield int(index), batch[start:stop].drop_columns(["chunk"])
