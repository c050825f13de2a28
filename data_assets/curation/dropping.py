"""From what each step holds against a chunk's documents to the chunk's `dropped` and `omitted` tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from data_assets.store import tables


def dropped_rows(documents: Path, broken: Mapping[str, NDArray[np.bool_]]) -> pa.Table:
    """A row for each document that breaks a rule, with the first such rule's name as its reason."""
    rules = np.stack(list(broken.values()))
    rows = np.flatnonzero(rules.any(axis=0))
    names = tables.read_kept(documents, None, ["partition", "id"]).take(rows)
    reasons = pa.array(list(broken)).take(rules.argmax(axis=0)[rows])
    return pa.table([*names.columns, reasons, pa.nulls(len(rows), pa.string())], schema=tables.DROPPED)


@dataclass(frozen=True)
class Settled:
    dropped: pa.Table
    omitted: pa.Table
    counts: dict[str, int]
    examples: dict[str, list[str]]


def settle(documents: Path, steps: Sequence[Path], examples: int) -> Settled:
    """Of several steps that drop one document, the first gives the reason."""
    chunk = tables.read_kept(documents, None, ["id", "row", "split", "bytes"])
    found = pa.concat_tables(map(tables.read_parquet, steps))
    first = pc.index_in(chunk["id"], found["id"])
    dropped, kept = found.take(first.drop_null()).combine_chunks(), chunk.filter(first.is_null())
    counts = tables.split_counts(kept["split"], bytes=kept["bytes"].to_numpy()) | {"dropped": len(dropped)}
    ids = {reason: dropped["id"].filter(pc.equal(dropped["reason"], reason)) for reason in dropped["reason"].unique()}
    return Settled(
        dropped,
        pa.table(chunk.filter(first.is_valid()).select(tables.OMITTED.names)),
        counts | {f"dropped:{reason}": len(listed) for reason, listed in ids.items()},
        {str(reason): listed[:examples].to_pylist() for reason, listed in ids.items()},
    )
