"""The SQL views: which files each one reads, and its columns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from data_assets.store import tables

PARQUET_VIEWS = {
    "documents": tables.DOCUMENTS,
    "rejects": tables.REJECTS,
    "dropped": tables.DROPPED,
    "omitted": tables.OMITTED,
}
DERIVED_VIEWS = {"kept": "SELECT * FROM documents ANTI JOIN omitted USING (id)"}


@dataclass(frozen=True)
class ArrowView:
    """Each row also has `partition`, `split` and `id`, and `tokenizer` where it applies."""

    role: str
    columns: dict[str, pa.DataType]
    compute: Callable[[pa.RecordBatch], list[Any]] | None = None  # Default: the file's columns of those names.


def _per_row(operation: np.ufunc, values: NDArray[Any], offsets: NDArray[np.int32]) -> NDArray[Any]:
    """Reduce each row; an empty one gives 0."""
    filled = offsets[1:] > offsets[:-1]
    reduced = operation.reduceat(values[: offsets[-1]], offsets[:-1][filled])
    result = np.zeros(len(filled), reduced.dtype)
    result[filled] = reduced
    return result


# DuckDB's list aggregates are some forty times slower than NumPy's, so the `_stats` views work these out as they scan.
def _shard_stats(batch: pa.RecordBatch) -> list[Any]:
    ids, offsets = tables.ragged(batch["input_ids"])
    lengths = np.diff(offsets)
    return [lengths, np.concatenate([lengths[:1], lengths[:-1]]), _per_row(np.maximum, ids, offsets)]


def _entropy_stats(batch: pa.RecordBatch) -> list[Any]:
    entropies, offsets = tables.ragged(batch["entropies"])
    # As bits, float16's infinities, NaNs and negative numbers all lie from 0x7C00 up.
    return [np.diff(offsets), _per_row(np.maximum, entropies.view(np.uint16), offsets) < 0x7C00]


def _patch_stats(batch: pa.RecordBatch) -> list[Any]:
    lengths, offsets = tables.ragged(batch["patch_lengths"])
    return [np.diff(offsets), _per_row(np.add, lengths, offsets), _per_row(np.minimum, lengths, offsets)]


_INT, _INTS, _BOOL = pa.int64(), pa.list_(pa.int32()), pa.bool_()
ARROW_VIEWS = {
    "shards": ArrowView("shards", {"input_ids": _INTS, "length": _INT}),
    "shard_stats": ArrowView("shards", {"length": _INT, "previous_length": _INT, "max_id": _INT}, _shard_stats),
    "token_samples": ArrowView(
        "token_samples", {"stored_ids": _INTS, "reference_ids": _INTS, "text": pa.string(), "decoded": pa.string()}
    ),
    "structure": ArrowView("structure", {"ast_types": pa.list_(pa.uint8()), "ast_depths": pa.list_(pa.uint8())}),
    "byte_shards": ArrowView("byte_shards", {"text": pa.string()}),
    "byte_stats": ArrowView("byte_shards", {"bytes": _INT}, lambda batch: [pc.binary_length(batch["text"])]),
    "entropies": ArrowView("entropies", {"entropies": pa.list_(pa.float32())}),
    "entropy_stats": ArrowView("entropies", {"tokens": _INT, "finite": _BOOL}, _entropy_stats),
    "patches": ArrowView("patches", {"patch_lengths": _INTS}),
    "patch_stats": ArrowView("patches", {"patches": _INT, "tokens": _INT, "shortest": _INT}, _patch_stats),
}
PER_TOKENIZER_ROLES = ("shards", "token_samples", "structure")

# The kind of asset that makes each role's files.
ROLE_KINDS = {
    "documents": "chunks",
    "rejects": "chunks",
    "dropped": "selection",
    "omitted": "selection",
    "token_samples": "shards",
} | {role: role for role in ("shards", "structure", "byte_shards", "entropies", "patches")}
