"""A chunk's side files, and its documents as they leave them.

A side file has a row for each row of its chunk, so rewriting or annotating a document copies nothing else of it.

| Role | Holds |
|---|---|
| `documents` | the chunk |
| `text` | `TEXT_COLUMNS` after the last rewrite, null for documents that were dropped by then |
| `text/N` | the same after each rewrite, in order of N |
| `column/NAME` | an annotation |
| `omitted` | the `id` and `row` of each document that has been dropped |
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from data_assets.store.objects import File
from data_assets.store.schema import Piece, Scan

TEXT_COLUMNS = ("text", "bytes", "text_hash", "flaw")
REWRITE, ANNOTATION = "text/", "column/"
KEPT_ROLES = ("documents", "text", "omitted")  # Enough for the kept documents, less their annotations.


def annotations(files: Mapping[str, File]) -> list[str]:
    return sorted(role.removeprefix(ANNOTATION) for role in files if role.startswith(ANNOTATION))


def role_of(column: str, files: Mapping[str, File]) -> str:
    """Of the file that has a column as it is now."""
    if column in TEXT_COLUMNS and "text" in files:
        return "text"
    return ANNOTATION + column if ANNOTATION + column in files else "documents"


def documents_query(pieces: Sequence[Piece], scan: Scan) -> str:
    """Every document, as the last step that saw it left it."""
    return _joined(pieces, scan, REWRITE)


def kept_query(pieces: Sequence[Piece], scan: Scan) -> str:
    omitted = [piece.files["omitted"] for piece in pieces if "omitted" in piece.files]
    # Even with nothing to leave out, the join would read every id.
    rest = f"ANTI JOIN {scan(omitted)} AS omitted USING (id)" if omitted else ""
    return f"FROM ({_joined(pieces, scan, None)}) AS considered {rest}"


def _joined(pieces: Sequence[Piece], scan: Scan, history: str | None) -> str:
    """Chunks with the same roles are read together, side by side with their side files."""
    groups = defaultdict(list)
    for piece in pieces:
        texts = sorted((r for r in piece.files if (r.startswith(history) if history else r == "text")), reverse=True)
        names = annotations(piece.files)
        # Only within a partition is an annotation sure to have one type.
        groups[tuple(texts), tuple(names), (names and piece.partition) or None].append(piece.files)
    selects = []
    for (rewrites, columns, _), listed in groups.items():
        roles = ["documents", *rewrites, *(ANNOTATION + name for name in columns)]
        joined = " POSITIONAL JOIN ".join(f'{scan([files[role] for files in listed])} AS "{role}"' for role in roles)
        latest = [
            "CASE "
            + "".join(f'WHEN "{role}".bytes IS NOT NULL THEN "{role}".{name} ' for role in rewrites)
            + f"ELSE documents.{name} END AS {name}"
            if history
            else f'"text".{name} AS {name}'
            for name in (TEXT_COLUMNS if rewrites else ())
        ]
        own = f"documents.* REPLACE ({', '.join(latest)})" if latest else "documents.*"
        added = "".join(f', "{ANNOTATION}{name}".*' for name in columns)
        selects.append(f"SELECT {own}, documents.text AS original_text{added} FROM {joined}")
    return " UNION ALL BY NAME ".join(selects)
