"""Picking rows of list columns. Arrow copies a list number by number but a string at once, so lists go as strings."""

from typing import Any

import numpy as np
import pyarrow as pa

from data_assets.store import tables


def take_rows(column: pa.Array, rows: Any) -> pa.Array:
    """As `column.take(rows)`, for a column with no nulls."""
    if not pa.types.is_list(column.type):
        return column.take(rows)
    values, offsets = tables.ragged(column)
    buffers = [None, pa.py_buffer(offsets * np.int64(values.itemsize)), pa.py_buffer(values)]
    _, ends, data = pa.Array.from_buffers(pa.large_binary(), len(column), buffers).take(rows).buffers()
    taken = np.frombuffer(ends, np.int64, len(rows) + 1) // values.itemsize
    return tables.list_column(np.frombuffer(data, values.dtype, taken[-1]), taken)


def take_batch(batch: pa.RecordBatch, rows: Any) -> pa.RecordBatch:
    return pa.record_batch([take_rows(column, rows) for column in batch.columns], schema=batch.schema)
