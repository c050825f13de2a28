"""The columns of each SQL view. `view_names` says which files it reads."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_assets.store import tables

PARQUET_VIEWS = {
    "documents": tables.DOCUMENTS,
    "rejects": tables.REJECTS,
    "dropped": tables.DROPPED,
    "considered": tables.DOCUMENTS,
}


@dataclass(frozen=True)
class ArrowView:
    """Each row also has `partition`, `split` and `id`, and `tokenizer` where it applies."""

    columns: dict[str, pa.DataType]
    compute: Callable[[pa.RecordBatch], list[Any]] | None = None  # Default: the file's columns of those names.
    narrow: tuple[str, ...] = ()  # Lists that DuckDB widens, so that a query which has no use for them reads none.


# DuckDB's list aggregates are some forty times slower than NumPy's, so the `_stats` views work these out as they scan.
def _shard_stats(batch: pa.RecordBatch) -> list[Any]:
    ids, offsets = tables.ragged(batch["input_ids"])
    lengths = np.diff(offsets)
    return [lengths, np.concatenate([lengths[:1], lengths[:-1]]), tables.reduce_rows(np.maximum, ids, offsets)]


def _entropy_stats(batch: pa.RecordBatch) -> list[Any]:
    entropies, offsets = tables.ragged(batch["entropies"])
    # As bits, float16's infinities, NaNs and negative numbers all lie from 0x7C00 up.
    return [np.diff(offsets), tables.reduce_rows(np.maximum, entropies.view(np.uint16), offsets) < 0x7C00]


def _patch_stats(batch: pa.RecordBatch) -> list[Any]:
    lengths, offsets = tables.ragged(batch["patch_lengths"])
    return [
        np.diff(offsets),
        tables.reduce_rows(np.add, lengths, offsets),
        tables.reduce_rows(np.minimum, lengths, offsets),
    ]


_INT, _INTS, _BOOL = pa.int64(), pa.list_(pa.int32()), pa.bool_()
ARROW_VIEWS = {
    "shards": ArrowView({"input_ids": _INTS, "length": _INT}, narrow=("input_ids",)),
    "shard_stats": ArrowView({"length": _INT, "previous_length": _INT, "max_id": _INT}, _shard_stats),
    "token_samples": ArrowView(
        {"stored_ids": _INTS, "reference_ids": _INTS, "text": pa.string(), "decoded": pa.string()}
    ),
    "structure": ArrowView({"ast_types": pa.list_(pa.uint8()), "ast_depths": pa.list_(pa.uint8())}),
    "byte_shards": ArrowView({"text": pa.string()}),
    "byte_stats": ArrowView({"bytes": _INT}, lambda batch: [pc.binary_length(batch["text"])]),
    "entropies": ArrowView({"entropies": pa.list_(pa.float32())}),
    "entropy_stats": ArrowView({"tokens": _INT, "finite": _BOOL}, _entropy_stats),
    "patches": ArrowView({"patch_lengths": _INTS}, narrow=("patch_lengths",)),
    "patch_stats": ArrowView({"patches": _INT, "tokens": _INT, "shortest": _INT}, _patch_stats),
}
