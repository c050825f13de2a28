"""Cutting batches into chunks, and giving each document its id, its hash and its final split."""

from collections import Counter, defaultdict
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_128_digest

from data_assets.sources.flaws import find_flaws
from data_assets.store import tables
from data_assets.store.manifests import Part
from data_assets.store.objects import Objects
from data_assets.store.origins import id_prefix

CHUNK_DOCUMENTS = 20_000
CHUNK_BYTES = 64_000_000  # Of text and meta. Only a chunk of one document is larger.
HELD_BYTES = 4 * CHUNK_BYTES  # Over all partitions. Past it, the fullest one's chunk is written early.


class Chunker:
    """Takes rows of any partitions, and writes each chunk as it fills. A part's report names its partition."""

    def __init__(self, objects: Objects, validation_fraction: float) -> None:
        self._objects, self._validation_fraction = objects, validation_fraction
        self._held: dict[str, list[pa.RecordBatch]] = defaultdict(list)
        self._rows: Counter[str] = Counter()
        self._bytes: Counter[str] = Counter()
        self._parts: list[Part] = []

    def add(self, partition: str, batch: pa.RecordBatch) -> None:
        batch = self._annotated(batch)
        sizes = pc.binary_length(batch["text"]).fill_null(0).to_numpy() + pc.binary_length(batch["meta"]).to_numpy()
        while len(batch):
            ends = np.cumsum(sizes[: CHUNK_DOCUMENTS - self._rows[partition]])
            fitting = int(np.searchsorted(ends, CHUNK_BYTES - self._bytes[partition], side="right"))
            if fitting := fitting or int(not self._rows[partition]):
                self._held[partition].append(batch.slice(0, fitting))
                self._rows[partition] += fitting
                self._bytes[partition] += int(ends[fitting - 1])
            batch, sizes = batch.slice(fitting), sizes[fitting:]
            if len(batch):
                self._write(partition)
        while self._bytes.total() > HELD_BYTES:
            self._write(self._bytes.most_common(1)[0][0])

    def finish(self) -> list[Part]:
        for partition in sorted(self._held):
            self._write(partition)
        return self._parts

    def _write(self, partition: str) -> None:
        rows = pa.Table.from_batches(self._held.pop(partition))
        del self._rows[partition], self._bytes[partition]
        counts = {"rows": len(rows), "rejects": rows["text"].null_count}
        written = {}
        if counts["rejects"]:
            rejects, rows = rows.filter(rows["text"].is_null()), rows.filter(rows["text"].is_valid())
            origin = rejects["source_file"], rejects["source_row"]
            columns = [pa.repeat(partition, len(rejects)), *origin, rejects["meta"]]
            written["rejects"] = pa.table(columns, schema=tables.REJECTS)
        written["documents"] = documents = _documents(partition, rows)
        files = {role: self._objects.write(".parquet", partial(tables.write_parquet, t)) for role, t in written.items()}
        counts |= tables.split_counts(documents["split"].combine_chunks(), bytes=documents["bytes"].to_numpy())
        self._parts.append(Part(files, counts, {"partition": partition}))

    def _annotated(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Done batch by batch, while the text is in the processor's cache."""
        hashes = b"".join(map(xxh3_128_digest, _texts(batch["text"])))
        column = pa.Array.from_buffers(pa.binary(16), len(batch), [None, pa.py_buffer(hashes)])
        batch = batch.append_column("text_hash", column).append_column("flaw", find_flaws(batch["text"]))
        if not self._validation_fraction:
            return batch
        drawn = tables.text_hashes(batch)[:, 1] < np.uint64(self._validation_fraction * 2**64)
        split = pc.if_else(pc.and_(pa.array(drawn), pc.equal(batch["split"], "train")), "validation", batch["split"])
        return batch.set_column(batch.schema.get_field_index("split"), "split", split)


def _texts(column: pa.Array) -> list[bytes] | list[memoryview]:
    """Copies are quicker to make than views, unless the texts are long."""
    filled = column.view(pa.large_binary()).fill_null(b"")
    if filled.nbytes > CHUNK_BYTES:
        return [memoryview(text.as_buffer()) for text in filled]
    texts: list[bytes] = filled.to_numpy(zero_copy_only=False).tolist()
    return texts


def _documents(partition: str, rows: pa.Table) -> pa.Table:
    paths = rows["source_file"].combine_chunks().dictionary_encode()
    prefixes = pa.array([id_prefix(partition, path) for path in paths.dictionary.to_pylist()], pa.string())
    made = {
        "partition": pa.repeat(partition, len(rows)),
        "id": pc.binary_join_element_wise(prefixes.take(paths.indices), rows["source_row"].cast(pa.string()), "-"),
        "bytes": pc.binary_length(rows["text"]),
    }
    columns = [made[name] if name in made else rows[name] for name in tables.DOCUMENTS.names]
    return pa.table(columns, schema=tables.DOCUMENTS)
