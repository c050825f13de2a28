"""Which rows of a chunk `where` or a rule drops, and from those the chunk's `dropped` and `omitted` tables."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from data_assets.curation.tables import DROPPED, OMITTED
from data_assets.errors import UserError
from data_assets.sources.chunks import DOCUMENTS
from data_assets.store import tables
from data_assets.store.layout import Store
from data_assets.store.sql import cursor


def dropped_rows(documents: Path, broken: Mapping[str, NDArray[np.bool_]]) -> pa.Table:
    """A row for each document that breaks a rule, with the first such rule's name as its reason."""
    rules = np.stack(list(broken.values()))
    rows = np.flatnonzero(rules.any(axis=0))
    names = tables.read_kept(documents, None, ["partition", "id"]).take(rows)
    reasons = pa.array(list(broken)).take(rules.argmax(axis=0)[rows])
    return pa.table([*names.columns, reasons, pa.nulls(len(rows), pa.string())], schema=DROPPED.schema)


@dataclass(frozen=True)
class Dropped:
    dropped: pa.Table
    omitted: pa.Table
    counts: dict[str, int]
    examples: dict[str, list[str]]


def combine(documents: Path, steps: Sequence[Path], examples: int) -> Dropped:
    """Of several steps that drop one document, the first gives the reason."""
    chunk = tables.read_kept(documents, None, ["id", "row", "split", "bytes"])
    found = pa.concat_tables(map(tables.read_parquet, steps))
    first = pc.index_in(chunk["id"], found["id"])
    dropped, kept = found.take(first.drop_null()).combine_chunks(), chunk.filter(first.is_null())
    counts = tables.split_counts(kept["split"], bytes=kept["bytes"].to_numpy()) | {"dropped": len(dropped)}
    ids = {reason: dropped["id"].filter(pc.equal(dropped["reason"], reason)) for reason in dropped["reason"].unique()}
    return Dropped(
        dropped,
        pa.table(chunk.filter(first.is_valid()).select(OMITTED.names)),
        counts | {f"dropped:{reason}": len(listed) for reason, listed in ids.items()},
        {str(reason): listed[:examples].to_pylist() for reason, listed in ids.items()},
    )


_HELP = (
    f"The columns are {', '.join(DOCUMENTS.names)}. `meta` is JSON text: write meta->>'lang' = 'en', "
    "or (meta->>'stars')::INT > 5."
)


def require_runnable(store: Store, where: str) -> None:
    _meets(store, tables.one_batch(DOCUMENTS.schema.append(pa.field("row", pa.int32())).empty_table()), where)


def meets(store: Store, documents: Path, where: str) -> NDArray[np.bool_]:
    """For each document, whether the condition is true of it. As in SQL, NULL is not."""
    named = set(re.findall(r"\w+", where.lower()))
    columns = ["row", *(name for name in DOCUMENTS.names if name in named)]
    return _meets(store, tables.read_kept(documents, None, columns), where)


def _meets(store: Store, batch: pa.RecordBatch, where: str) -> NDArray[np.bool_]:
    # No other file can be read, since an edit to it would go unnoticed.
    with cursor(store, threads=1, enable_external_access=False) as database:
        try:
            database.execute("SELECT setseed(0)").fetchall()
            rows, condition = database.from_arrow(batch), duckdb.SQLExpression(where)
            if (kind := str(rows.select(condition).types[0])) != "BOOLEAN":
                raise UserError(f"selection.where: `{where}` gives {kind}, where it must be true or false.")
            passed = rows.filter(condition).select('"row"').to_arrow_table()[0].to_numpy()
        except duckdb.Error as error:
            raise UserError(f"selection.where: `{where}` cannot run. {str(error).splitlines()[0]}\n{_HELP}") from None
    result = np.zeros(len(batch), bool)
    result[passed] = True
    return result
