"""Arrow columns as JSON text, with no Python object for a cell of the usual types."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_assets.sources.readers.records import encode_json

BYTES = pa.large_binary()
_NOT_UTF8 = b"\xff"


def is_string(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind))


def joined(*pieces: bytes | pa.Array) -> pa.Array:
    """Row by row. A null in any piece gives a null."""
    columns = [pa.scalar(piece, BYTES) if isinstance(piece, bytes) else piece for piece in (*pieces, b"")]
    return pc.binary_join_element_wise(*columns)


def json_objects(names: Sequence[str], columns: Sequence[pa.Array], rows: int) -> pa.Array:
    if not columns:
        return pa.repeat(pa.scalar(b"{}", BYTES), rows)
    pieces: list[bytes | pa.Array] = []
    for name, column in zip(names, columns, strict=True):
        pieces += [(b"," if pieces else b"{") + encode_json(name) + b":", _json_values(column).fill_null(b"null")]
    return joined(*pieces, b"}")


def _json_values(column: pa.Array) -> pa.Array:
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _json_values(column.dictionary_decode())
    if is_string(kind):
        return joined(b'"', _escaped(column.cast(BYTES)), b'"')
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return column.cast(pa.large_string()).cast(BYTES)
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_time(kind):
        return _json_values(column.cast(pa.large_string()))
    if pa.types.is_struct(kind):
        objects = json_objects([field.name for field in kind], column.flatten(), len(column))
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
    special = content[(content < 0x20) | (content == ord('"')) | (content == ord("\\"))]
    for code in reversed(np.flatnonzero(np.bincount(special)).tolist()):  # The backslash comes first.
        column = pc.replace_substring(column, bytes([code]), encode_json(chr(code))[1:-1])
    return column
