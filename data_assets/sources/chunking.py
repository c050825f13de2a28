"""Cutting batches into chunks, and giving each document its id, its hash and its final split."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xxhash import xxh3_128_digest

from data_assets.sources.keys import MAX_PARTITIONS, NO_VALUE, partition_key, too_many_partitions
from data_assets.sources.readers.records import holder_of
from data_assets.sources.reading import row_bytes
from data_assets.store import tables
from data_assets.store.manifests import Part, id_prefix
from data_assets.store.objects import Objects
from data_assets.store.schema import Table

Bytes = NDArray[np.uint8]

_BLOCK_BYTES = 1 << 18
_FLAWS = pa.array([None, "blank", "mis-decoded", "binary"])
_VISIBLE = r"[^\s\pZ\x{feff}]"
# U+FFFD; C1 controls; and the first two bytes of a UTF-8 character read as Latin-1 or Windows-1252.
_MISREAD = r"[\x{fffd}\x{80}-\x{84}\x{86}-\x{9f}]|[\x{c2}\x{c3}\x{d0}\x{d1}][\x{a0}-\x{bf}]|\x{e2}\x{20ac}"
_BYTES_PER_MISREADING = 2000


def find_flaws(texts: pa.Array) -> pa.Array:
    """For each text `blank`, `mis-decoded`, `binary` or null. Patterns are slow, so bytes rule most texts out first."""
    content, offsets = tables.ragged(texts)
    content, offsets = content[offsets[0] : offsets[-1]], offsets - offsets[0]
    sizes, kinds = np.diff(offsets), np.zeros(len(texts), np.int8)
    highest = tables.reduce_rows(np.maximum, content, offsets)
    kinds[highest <= ord(" ")] = 1

    if len(foreign := np.flatnonzero(highest > 0x7F)):
        some = _some(texts, foreign)
        visible = pc.match_substring_regex(some, _VISIBLE).to_numpy(zero_copy_only=False)
        kinds[foreign[~visible]] = 1
        most = _count(_may_be_misread, *tables.ragged(some))
        suspects = foreign[most * _BYTES_PER_MISREADING >= sizes[foreign]]
        signs = pc.count_substring_regex(_some(texts, suspects), _MISREAD).to_numpy().astype(np.int64)
        kinds[suspects[signs * _BYTES_PER_MISREADING >= sizes[suspects]]] = 2
    kinds[_count(_is_control, content, offsets) > 0] = 3
    return _FLAWS.take(kinds)


def _some(texts: pa.Array, rows: NDArray[np.intp]) -> pa.Array:
    return texts if len(rows) == len(texts) else texts.take(rows)


def _count(test: Callable[[Bytes], NDArray[np.bool_]], content: Bytes, offsets: NDArray[np.int32]) -> NDArray[np.int64]:
    """How many bytes of each text pass. `test` is given a block and the byte after it, so that memory is bounded."""
    counts = np.zeros(len(offsets) - 1, np.int64)
    for start in range(offsets[0], offsets[-1], _BLOCK_BYTES):
        found = test(content[start : min(start + _BLOCK_BYTES + 1, offsets[-1])])[:_BLOCK_BYTES]
        if len(places := np.flatnonzero(found)):
            counts += np.diff(np.searchsorted(places, offsets - start))
    return counts


def _may_be_misread(content: Bytes) -> NDArray[np.bool_]:
    """In UTF-8, every sign of misreading has the byte C2, or ends in BF BD or 82 AC."""
    this, following = content[:-1], content[1:]
    found: NDArray[np.bool_] = (this == 0xC2) | ((this == 0xBF) & (following == 0xBD))
    found |= (this == 0x82) & (following == 0xAC)
    return found


def _is_control(content: Bytes) -> NDArray[np.bool_]:
    """But for white space (9 to 13) and escape."""
    if content.min() >= 9 and (content - np.uint8(14)).min() >= 18:
        return np.empty(0, np.bool_)
    controls: NDArray[np.bool_] = (content < 9) | ((content > 13) & (content < 32) & (content != 27))
    return controls


CHUNK_DOCUMENTS = 20_000
CHUNK_BYTES = 64_000_000  # Of text and meta. Only a chunk of one document is larger.
HELD_BYTES = 4 * CHUNK_BYTES  # Over all partitions. Past it, the fullest one's chunk is written early.


class Chunker:
    """Takes rows of any partitions, and writes each chunk as it fills. A part's report names its partition."""

    def __init__(self, objects: Objects, validation_fraction: float, documents: Table, rejects: Table) -> None:
        self._documents, self._rejects = documents.schema, rejects.schema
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
    hashes = b"".join(map(xxh3_128_digest, _texts(batch["text"])))
    column = pa.Array.from_buffers(pa.binary(16), len(batch), [None, pa.py_buffer(hashes)])
    return batch.append_column("text_hash", column).append_column("flaw", find_flaws(batch["text"]))


def _texts(column: pa.Array) -> list[bytes] | list[memoryview]:
    """Copies are quicker to make than views, unless the texts are long."""
    filled = column.cast(pa.large_string()).view(pa.large_binary()).fill_null(b"")
    if filled.nbytes > CHUNK_BYTES:
        return [memoryview(text.as_buffer()) for text in filled]
    texts: list[bytes] = filled.to_numpy(zero_copy_only=False).tolist()
    return texts


def _documents(partition: str, rows: pa.Table, schema: pa.Schema) -> pa.Table:
    paths = rows["source_file"].combine_chunks().dictionary_encode()
    prefixes = pa.array([id_prefix(partition, path) for path in paths.dictionary.to_pylist()], pa.string())
    made = {
        "partition": pa.repeat(partition, len(rows)),
        "id": pc.binary_join_element_wise(prefixes.take(paths.indices), rows["source_row"].cast(pa.string()), "-"),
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
