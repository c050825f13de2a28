"""Parquet and Arrow files, and any batch of columns as rows."""

import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from blake3 import blake3

from data_assets.sources.readers.records import divide, encode_json
from data_assets.sources.readers.rows import (
    BLOCK_BYTES,
    BYTES,
    MAX_DOCUMENT_BYTES,
    MAX_VALUES,
    ExpansionBudget,
    Rows,
    TextField,
    too_large,
    too_many_values,
    two_texts,
)

_BATCH_BYTES = 4 << 20
_BATCH_ROWS = 16_384
_FIRST_BATCH_ROWS = 8
_NOT_UTF8 = b"\xff"
_STREAM_END = b"\0\0\0\0"


class RowGroups:
    """A Parquet file."""

    def __init__(self, stream: IO[bytes], budget: ExpansionBudget) -> None:
        self._stream, self._budget = stream, budget
        self._file = pq.ParquetFile(stream, buffer_size=BLOCK_BYTES, pre_buffer=False, page_checksum_verification=True)
        budget.spend(0, self._file.metadata.num_rows)
        self._groups = list(map(self._file.metadata.row_group, range(self._file.num_row_groups)))
        self.sizes: list[int] = [group.total_byte_size for group in self._groups]  # Before compression.
        self.first_rows = list(accumulate((group.num_rows for group in self._groups), initial=1))

    def read(self, field: TextField, indices: Sequence[int] | None = None) -> Iterator[Rows]:
        rows = _FIRST_BATCH_ROWS
        for index in range(len(self._groups)) if indices is None else indices:
            group, first = self._groups[index], self.first_rows[index]
            if group.num_rows and group.total_byte_size > 2 * MAX_DOCUMENT_BYTES * group.num_rows:
                raise too_large(first)
            values = sum(group.column(column).num_values for column in range(group.num_columns))
            if values > MAX_VALUES * group.num_rows:
                raise too_many_values(first)
            most = min(_BATCH_BYTES * group.num_rows // (group.total_byte_size + 1) + 1, _BATCH_ROWS)
            for batch in self._file.iter_batches(min(rows, most), [index], use_threads=False):
                # A dictionary hides how large the rows are, so each batch sizes the next.
                rows = min(_BATCH_BYTES * len(batch) // (batch.nbytes + 1) + 1, 8 * rows, _BATCH_ROWS)
                self._file.reader.set_batch_size(min(rows, most))
                self._budget.spend(batch.nbytes)
                yield batch_rows(batch, first, field)
                first += len(batch)
            if first != self.first_rows[index + 1]:
                raise EOFError(f"row group {index} does not hold the {group.num_rows:,} rows that the footer lists")

    def hash(self, indices: Sequence[int]) -> str:
        """Of these row groups as they are stored, wherever in the file that is, and of what it takes to decode them."""
        hasher = blake3(self._file.schema_arrow.remove_metadata().serialize().to_pybytes())
        for index in indices:
            group = self._groups[index]
            for column in map(group.column, range(group.num_columns)):
                size, form = column.total_compressed_size, (column.physical_type, column.compression, column.num_values)
                hasher.update(encode_json([self.first_rows[index], group.num_rows, group.total_byte_size, size, form]))
                offsets = (column.dictionary_page_offset or 0, column.data_page_offset)
                self._stream.seek(min((offset for offset in offsets if offset > 0), default=0))
                while size > 0 and (block := self._stream.read(min(size, BLOCK_BYTES))):
                    hasher.update(block)
                    size -= len(block)
        return hasher.hexdigest()


def read_arrow(stream: IO[bytes], field: TextField, budget: ExpansionBudget) -> Iterator[Rows]:
    first = 1
    for batch in _arrow_batches(stream):
        try:
            batch.validate(full=True)
        except pa.ArrowInvalid as error:
            if "UTF8" not in str(error):  # That is the fault of one row, and is found later.
                raise
        budget.spend(batch.nbytes, len(batch))
        step = min(_BATCH_BYTES * len(batch) // (batch.nbytes + 1) + 1, _BATCH_ROWS)
        for start in range(0, len(batch), step):
            yield batch_rows(batch.slice(start, step), first + start, field)
        first += len(batch)


def _arrow_batches(stream: IO[bytes]) -> Iterator[pa.RecordBatch]:
    options = pa.ipc.IpcReadOptions(use_threads=False)
    is_file = stream.read(6) == b"ARROW1"
    stream.seek(0)
    if is_file:
        reader = pa.ipc.open_file(stream, options=options)
        yield from map(reader.get_batch, range(reader.num_record_batches))
        return
    read_up_to = 0
    for batch in pa.ipc.open_stream(stream, options=options):
        read_up_to = stream.tell()
        yield batch
    # A stream that was cut between two batches reads like a whole one, but for its end marker.
    end = stream.seek(0, io.SEEK_END)
    stream.seek(max(end - len(_STREAM_END), read_up_to))
    if stream.read() != _STREAM_END:
        raise EOFError("its Arrow stream has no end marker")


def batch_rows(batch: pa.RecordBatch, first: int, field: TextField) -> Rows:
    names, count = batch.schema.names, len(batch)
    numbers = range(first, first + count)
    if field.is_all_meta:
        empty = pa.repeat(pa.scalar(b"", BYTES), count)
        return Rows(numbers, empty, _json_objects(names, batch.columns, count), count, batch.nbytes)
    candidates = set(field.among(names))
    in_lists = field.wanted and any(pa.types.is_nested(each.type) for each in batch.schema if each.name in candidates)
    if not candidates or in_lists or len(field.paths) > 1:  # The text may lie inside a struct, or in pieces.
        return Rows(numbers, *divide(numbers, *_records(batch), field), count, batch.nbytes)
    field.note(names, count, found=True)
    texts = {
        index: text
        for index, name in enumerate(names)
        if name in candidates and (text := _bytes(batch[index])) is not None
    }
    others = [index for index in range(len(names)) if index not in texts]
    metas = _json_objects([names[index] for index in others], [batch[index] for index in others], count)
    text = pa.nulls(count, BYTES)
    for column in texts.values():  # A merged schema has several, of which each row fills one.
        if (clash := pc.index(pc.and_(text.is_valid(), column.is_valid()), True).as_py()) >= 0:
            raise two_texts(first + clash, [names[index] for index in texts])
        text = column if text.null_count == count else pc.coalesce(text, column)
    if text.null_count:
        reason = b"the text is null" if texts else b"the text is not a string"
        metas = pc.if_else(text.is_valid(), metas, pa.scalar(reason, BYTES))
    if batch.nbytes > MAX_DOCUMENT_BYTES:
        over = pc.index(pc.greater(pc.binary_length(text), MAX_DOCUMENT_BYTES), True).as_py()
        if over >= 0:
            raise too_large(first + over)
    return Rows(numbers, text, metas, count, batch.nbytes)


def _records(batch: pa.RecordBatch) -> tuple[list[dict[str, Any]], dict[int, str]]:
    """With the reason for each, by position, that cannot be decoded."""
    with suppress(UnicodeDecodeError):
        return batch.to_pylist(), {}
    records, refused = [], {}
    for index in range(len(batch)):
        try:
            records += batch.slice(index, 1).to_pylist()
        except UnicodeDecodeError:
            records.append({})
            refused[index] = "invalid UTF-8"
    return records, refused


def _bytes(column: pa.Array) -> pa.Array | None:
    """The column's bytes, if it can hold text."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    holds_text = _is_string(column.type) or column.type in (pa.binary(), BYTES, pa.binary_view(), pa.null())
    return column.cast(BYTES) if holds_text else None


def _is_string(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind))


def _joined(*pieces: bytes | pa.Array) -> pa.Array:
    """Row by row. A null in any piece gives a null."""
    columns = [pa.scalar(piece, BYTES) if isinstance(piece, bytes) else piece for piece in (*pieces, b"")]
    return pc.binary_join_element_wise(*columns)


def _json_objects(names: Sequence[str], columns: Sequence[pa.Array], rows: int) -> pa.Array:
    """The columns as JSON text, with no Python object for a cell of the usual types."""
    if not columns:
        return pa.repeat(pa.scalar(b"{}", BYTES), rows)
    pieces: list[bytes | pa.Array] = []
    before = b"{"
    for name, column in zip(names, columns, strict=True):
        quote = b'"' if _is_string(column.type) and not column.null_count else b""  # Saves joining it twice.
        values = _escaped(column.cast(BYTES)) if quote else _json_values(column).fill_null(b"null")
        pieces += [before + encode_json(name) + b":" + quote, values]
        before = quote + b","
    return _joined(*pieces, before[:-1] + b"}")


def _json_values(column: pa.Array) -> pa.Array:
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _json_values(column.dictionary_decode())
    if _is_string(kind):
        return _joined(b'"', _escaped(column.cast(BYTES)), b'"')
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return column.cast(pa.large_string()).cast(BYTES)
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_time(kind):
        return _json_values(column.cast(pa.large_string()))
    if pa.types.is_struct(kind):
        objects = _json_objects([field.name for field in kind], column.flatten(), len(column))
        return pc.if_else(column.is_valid(), objects, None) if column.null_count else objects
    try:
        return pa.array(list(map(encode_json, column.to_pylist())), BYTES)
    except UnicodeDecodeError:
        return pa.array(list(map(_json_cell, column)), BYTES)


def _json_cell(cell: pa.Scalar) -> bytes:
    try:
        return encode_json(cell.as_py())
    except UnicodeDecodeError:
        return _NOT_UTF8  # The row is rejected where all are validated.


def _escaped(column: pa.Array) -> pa.Array:
    _, offsets, data = column.buffers()
    bounds = np.frombuffer(offsets, np.int64)[[column.offset, column.offset + len(column)]]
    content = np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[1]]
    special = content.compress((content < 0x20) | (content == ord('"')) | (content == ord("\\")))
    for code in reversed(np.flatnonzero(np.bincount(special)).tolist()):  # The backslash comes first.
        column = pc.replace_substring(column, bytes([code]), encode_json(chr(code))[1:-1])
    return column
