"""The shards as a `datasets.Dataset`: the mapped files as they are, and an index that orders their rows by length."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa
from datasets.table import ConcatenationTable, InMemoryTable, MemoryMappedTable

from data_assets.errors import UserError
from data_assets.loading.snapshot import Snapshot, documents_in, require_split, rows_in
from data_assets.store import tables
from data_assets.store.durable import sync
from data_assets.store.hashing import digest
from data_assets.store.manifests import Part
from data_assets.store.side_files import role_of

_MOST_MAPPED = 50_000


def shard_dataset(snapshot: Snapshot, split: str, text: bool) -> datasets.Dataset:
    if text:
        snapshot.store.require_pushed("selection")
    require_split(snapshot, "shards", split)
    chosen = [
        (which, index, part)
        for which, manifest in enumerate(snapshot.manifests)
        for index, part in enumerate(manifest.parts)
        if documents_in(part, split)
    ]
    if len(chosen) * (1 + text) > _MOST_MAPPED:
        raise UserError(f"a dataset maps all its files, at most {_MOST_MAPPED:,}. Choose fewer partitions.")
    snapshot.store.objects.require([part.files["shards"] for *_, part in chosen])
    blocks, rows, lengths, before = [], [], [], 0
    for which, index, part in chosen:
        path = snapshot.path(part, "shards")
        shard = MemoryMappedTable.from_file(str(path)).select(["id", "input_ids", "length"])
        partition = pa.repeat(snapshot.manifests[which].partition, len(shard))
        blocks.append([InMemoryTable(pa.table({"partition": partition})), shard])
        if text:
            chunk = snapshot.of("selection")[which].parts[index]
            name = digest(part.files["shards"].hash, chunk.files[role_of("text", chunk.files)].hash)
            blocks[-1].append(_cached(f"text/{name}", partial(_text_beside, snapshot, chunk, path)))
        inside = rows_in(split, part, path)
        rows.append(inside.astype(np.int64) + before)
        lengths.append(shard["length"].to_numpy()[inside])
        before += len(shard)

    # `map` and `filter` write their results beside a dataset's first file, which must not be in the store.
    fingerprint = digest(snapshot.name, split, text)
    schema = pa.schema([field for block in blocks[0] for field in block.schema])
    anchor = _cached(f"{fingerprint}/empty", lambda: pa.RecordBatch.from_pylist([], schema))
    order = np.concatenate(rows)[np.argsort(np.concatenate(lengths), kind="stable")]
    dataset = datasets.Dataset(
        ConcatenationTable.from_blocks([[anchor], *blocks]),
        indices_table=InMemoryTable(pa.table({"indices": order.astype(np.uint64)})),
        fingerprint=fingerprint,
    )
    dataset._lease = snapshot.lease
    return dataset


def _text_beside(snapshot: Snapshot, chunk: Part, shard: Path) -> pa.RecordBatch:
    """A chunk's text in its shard's order."""
    texts = tables.read_parquet(snapshot.path(chunk, role_of("text", chunk.files)), ["text"])
    return tables.one_batch(texts.take(tables.map_arrow(shard)["row"]))


def _cached(name: str, make: Callable[[], pa.RecordBatch]) -> MemoryMappedTable:
    """A file in the cache of `datasets`, since the store may be read-only."""
    path = Path(datasets.config.HF_DATASETS_CACHE, "data_assets", f"{name}.arrow")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            tables.write_arrow(make(), draft := Path(folder, path.name))
            sync(draft)
            draft.replace(path)
    return MemoryMappedTable.from_file(str(path))
