"""`where`: the user's own condition on a document."""

import re
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from data_assets.errors import UserError
from data_assets.store import tables
from data_assets.store.layout import Store
from data_assets.store.sql import cursor

_HELP = (
    f"The columns are {', '.join(tables.DOCUMENTS.names)}. `meta` is JSON text: write meta->>'lang' = 'en', "
    "or (meta->>'stars')::INT > 5."
)


def require_runnable(store: Store, where: str) -> None:
    _meets(store, tables.one_batch(tables.DOCUMENTS.append(tables.OMITTED.field("row")).empty_table()), where)


def meets(store: Store, documents: Path, where: str) -> NDArray[np.bool_]:
    """For each document, whether the condition is true of it. As in SQL, NULL is not."""
    named = set(re.findall(r"\w+", where.lower()))
    columns = ["row", *(name for name in tables.DOCUMENTS.names if name in named)]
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
