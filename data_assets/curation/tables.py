"""What steps and a selection store for each chunk, and the view of the documents that they keep."""

from collections.abc import Mapping, Sequence
from typing import Any

from data_assets.sources.chunks import DOCUMENTS
from data_assets.store.layout import Store
from data_assets.store.objects import File
from data_assets.store.schema import Column, Piece, Scan, Table
from data_assets.store.side_files import ANNOTATION, KEPT_ROLES, kept_query

_ID = Column("id", "string", "The document's id.")


def _dropped(pieces: Sequence[Piece], scan: Scan) -> str:
    files = scan([piece.files["dropped"] for piece in pieces], by_name=True)  # Format 1 has no `step`.
    rows = f"FROM {files} UNION ALL BY NAME SELECT NULL::VARCHAR AS step WHERE false"
    return f"SELECT * REPLACE (coalesce(step, 'selection') AS step) FROM ({rows})"


DROPPED = Table(
    "dropped",
    (
        Column("partition", "string", "Its language or domain."),
        _ID,
        Column("reason", "string", "Why it was dropped."),
        Column("duplicate_of", "string", "The copy that was kept instead, or the evaluation file and row."),
        Column("step", "string", "The step that dropped it, or `selection`."),
    ),
    query=_dropped,
)
# The dropped rows alone. Later assets are keyed by these, so a change of reason redoes nothing.
OMITTED = Table("omitted", (_ID, Column("row", "int32", "Its position in its chunk.")), is_view=False)
EXAMPLES = Table(
    "examples",
    (_ID, Column("what", "string", "Why it was dropped, or `changed`."), Column("text", "string", "An excerpt.")),
    is_view=False,
)
KEPT = Table(
    "kept",
    tuple(column._replace(made_from=()) for column in DOCUMENTS.columns),
    (*KEPT_ROLES, ANNOTATION),
    query=kept_query,
)


def dropped_row(store: Store, files: Mapping[str, File], document_id: str) -> dict[str, Any] | None:
    """The document's row of `DROPPED`, if the chunk with these files has dropped it."""
    from data_assets.store.tables import read_parquet, row_with_id

    if "dropped" not in files:
        return None
    return next(iter(row_with_id(read_parquet(store.objects.present(files["dropped"])), document_id).to_pylist()), None)
