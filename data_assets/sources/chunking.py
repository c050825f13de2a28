"""Cutting batches into chunks, and giving each document its id, its hash and its final split."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import pairwise, starmap

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_128_digest

from data_assets.sources.chunks import DOCUMENTS, REJECTS
from data_assets.sources.flaws import find_flaws
from data_assets.sources.keys import MAX_PARTITIONS, NO_VALUE, partition_key, too_many_partitions
from data_assets.sources.readers.records import holder_of
from data_assets.sources.row_batches import row_bytes
from data_assets.store import tables
from data_assets.store.manifests import Part, id_prefix
from data_assets.store.objects import Objects

CHUNK_DOCUMENTS = 20_000
CHUNK_BYTES = 64_000_000  # Of text and meta. Only a chunk of one document is larger.
HELD_BYTES = 4 * CHUNK_BYTES  # Over all partitions. Past it, the fullest one's chunk is written early.
_VIEW_BYTES = 1000


class Chunker:
    """Takes rows of any partitions, and writes each chunk as it fills. A part's report names its partition."""

    def __init__(self, objects: Objects, validation_fraction: float) -> None:
        self._documents, self._rejects = DOCUMENTS.schema, REJECTS.schema
        self._objects, self._validation_fraction = objects, validation_fraction
        self._held: dict[str, list[pa.RecordBatch]] = defaultdict(list)
        self._rows: Counter[str] = Counter()
        self._bytes: Counter[str] = Counter()
        self._parts: list[Part] = []

    def add(self, partition: str, batch: pa.RecordBatch) -> None:
        batch = self._annotated(batch)
        sizes = row_bytes(batch)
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

    def add_empty(self, partition: str) -> None:
        """A chunk with no rows, to carry the counts of files that gave none."""
        fields = map(self._documents.field, ("split", "text", "meta", "source_file", "source_row"))
        self._held[partition].append(self._annotated(pa.RecordBatch.from_pylist([], pa.schema(fields))))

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
            written["rejects"] = pa.table(columns, schema=self._rejects)
        written["documents"] = documents = _documents(partition, rows, self._documents)
        files = {role: self._objects.write(".parquet", partial(tables.write_parquet, t)) for role, t in written.items()}
        counts |= tables.split_counts(documents["split"].combine_chunks(), bytes=documents["bytes"].to_numpy())
        self._parts.append(Part(files, counts, {"partition": partition}))

    def _annotated(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Done batch by batch, while the text is in the processor's cache."""
        batch = with_hash_and_flaw(batch)
        if not self._validation_fraction:
            return batch
        drawn = tables.text_hashes(batch)[:, 1] < np.uint64(self._validation_fraction * 2**64)
        split = pc.if_else(pc.and_(pa.array(drawn), pc.equal(batch["split"], "train")), "validation", batch["split"])
        return batch.set_column(batch.schema.get_field_index("split"), "split", split)


def with_hash_and_flaw(batch: pa.RecordBatch) -> pa.RecordBatch:
    hashes = np.fromiter(map(xxh3_128_digest, _texts(batch["text"])), "S16", len(batch))
    column = pa.Array.from_buffers(pa.binary(16), len(batch), [None, pa.py_buffer(hashes)])
    return batch.append_column("text_hash", column).append_column("flaw", find_flaws(batch["text"]))


def _texts(column: pa.Array) -> Iterable[bytes | memoryview]:
    """Copies are quicker to make than views, unless the texts are long."""
    filled = column.cast(pa.large_string()).fill_null("")
    content, offsets = tables.ragged(filled)
    if offsets[-1] - offsets[0] > _VIEW_BYTES * len(column):
        return map(content.data.__getitem__, starmap(slice, pairwise(offsets.tolist())))
    texts: list[bytes] = filled.view(pa.large_binary()).to_pylist()
    return texts


def _documents(partition: str, rows: pa.Table, schema: pa.Schema) -> pa.Table:
    paths = rows["source_file"].combine_chunks().dictionary_encode()
    prefixes = pa.array([id_prefix(partition, path) for path in paths.dictionary.to_pylist()], pa.string())
    prefixes = prefixes[0] if len(prefixes) == 1 else prefixes.take(paths.indices)
    made = {
        "partition": pa.repeat(partition, len(rows)),
        "id": pc.binary_join_element_wise(prefixes, rows["source_row"].cast(pa.string()), "-"),
        "bytes": pc.binary_length(rows["text"]),
    }
    columns = [made[name] if name in made else rows[name] for name in schema.names]
    return pa.table(columns, schema=schema)


_decode = msgspec.json.Decoder().decode


class Router:
    """A reject's field cannot be read, so it goes where the document before it went."""

    def __init__(self, source: str, field: str) -> None:
        self._source, self._field = source, field
        self._codes: dict[str, int] = {}
        self._last: int | None = None

    def route(self, batch: pa.RecordBatch) -> Iterator[tuple[str, pa.RecordBatch]]:
        is_document = batch["text"].is_valid()
        metas = batch["meta"].filter(is_document).dictionary_encode()
        by_meta = np.array([self._code(self._value(meta)) for meta in metas.dictionary.to_pylist()], np.int64)
        known = by_meta[metas.indices.to_numpy()]
        if self._last is None:
            self._last = int(known[0]) if len(known) else self._code(NO_VALUE)
        codes = np.append(self._last, known)[np.cumsum(is_document.to_numpy(zero_copy_only=False))]
        self._last = int(codes[-1])
        keys = list(self._codes)
        for code in np.unique(codes).tolist():
            yield keys[code], batch.take(np.flatnonzero(codes == code))

    def _value(self, meta: str) -> str:
        found = holder_of(_decode(meta), self._field)
        value = found[0][found[1]] if found else None
        if value is None or value == "":
            return NO_VALUE
        return value if isinstance(value, str) else msgspec.json.encode(value).decode()

    def _code(self, value: str) -> int:
        code = self._codes.setdefault(partition_key(self._source, value), len(self._codes))
        if code == MAX_PARTITIONS:
            raise too_many_partitions(self._field)
        return code
