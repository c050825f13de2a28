"""Cutting rows into chunks, and giving each document its id."""

from collections.abc import Iterable, Iterator
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_128_digest

from data_assets.sources.readers import Row
from data_assets.store import tables
from data_assets.store.hashing import digest
from data_assets.store.manifests import Part
from data_assets.store.objects import Objects

CHUNK_DOCUMENTS = 20_000
CHUNK_BYTES = 64_000_000


def write_chunks(objects: Objects, partition: str, rows: Iterable[tuple[str, Row]]) -> Iterator[Part]:
    held: list[tuple[str, Row]] = []
    size = 0
    for entry in rows:
        held.append(entry)
        size += len(entry[1].text or "")
        if len(held) >= CHUNK_DOCUMENTS or size >= CHUNK_BYTES:
            yield _write_chunk(objects, partition, held)
            held, size = [], 0
    if held:
        yield _write_chunk(objects, partition, held)


def _write_chunk(objects: Objects, partition: str, held: list[tuple[str, Row]]) -> Part:
    good = [(path, row) for path, row in held if row.text is not None]
    prefixes = {path: digest(partition, path)[:16] for path in {path for path, _ in good}}
    text = pa.array([row.text for _, row in good], pa.string())
    columns = [
        pa.repeat(partition, len(good)),
        pa.repeat("train", len(good)),
        [f"{prefixes[path]}-{row.number}" for path, row in good],
        text,
        [row.meta for _, row in good],
        [path for path, _ in good],
        [row.number for _, row in good],
        pc.binary_length(text),
        [xxh3_128_digest((row.text or "").encode()) for _, row in good],
    ]
    documents = pa.table(columns, schema=tables.DOCUMENTS)
    files = {"documents": objects.write(".parquet", partial(tables.write_parquet, documents))}
    refused = [(partition, path, row.number, row.meta) for path, row in held if row.text is None]
    if refused:
        rejects = pa.table(list(map(list, zip(*refused, strict=True))), schema=tables.REJECTS)
        files["rejects"] = objects.write(".parquet", partial(tables.write_parquet, rejects))
    counts = tables.split_counts(documents["split"].combine_chunks(), bytes=documents["bytes"].to_numpy())
    return Part(files, counts | {"rows": len(held), "rejects": len(refused)})
