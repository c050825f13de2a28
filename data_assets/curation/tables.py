"""What a selection stores for each chunk, and the view of the documents that it keeps."""

from collections.abc import Sequence

from data_assets.sources.chunks import DOCUMENTS
from data_assets.store.schema import Column, Piece, Scan, Table

KEPT_ROLES = ("documents", "omitted")  # The files that `Task.kept` reads.

_ID = Column("id", "string", "The document's id.")
DROPPED = Table(
    "dropped",
    (
        Column("partition", "string", "Its language or domain."),
        _ID,
        Column("reason", "string", "Why it was dropped."),
        Column("duplicate_of", "string", "The copy that was kept instead."),
    ),
)
# The dropped rows alone. Later assets are keyed by these, so a change of reason redoes nothing.
OMITTED = Table("omitted", (_ID, Column("row", "int32", "Its position in its chunk.")), is_view=False)


def _kept(pieces: Sequence[Piece], scan: Scan) -> str:
    omitted = [piece.files["omitted"] for piece in pieces if "omitted" in piece.files]
    # Even with nothing to leave out, the join would read every id.
    rest = f"ANTI JOIN {scan(omitted)} AS omitted USING (id)" if omitted else ""
    return f"FROM {scan([piece.files['documents'] for piece in pieces])} {rest}"


KEPT = Table("kept", tuple(column._replace(made_from=()) for column in DOCUMENTS.columns), KEPT_ROLES, query=_kept)
