"""Running checks over data files."""

from collections.abc import Mapping, Sequence

import duckdb

from data_assets.errors import UserError
from data_assets.quality.check import MAX_EXAMPLES, Check
from data_assets.store.layout import Store
from data_assets.store.manifests import Finding
from data_assets.store.sql import Piece, connect

_EXAMPLE_CHARACTERS = 300
_PARTITION_MEMORY = "2GB"  # Past this DuckDB works on disk. A chunk's size bounds the checks on one chunk.


def run_checks(store: Store, checks: Sequence[Check], pieces: Mapping[str, Sequence[Piece]]) -> dict[str, Finding]:
    findings = {}
    limit = {} if checks[0].scope == "chunk" else {"memory_limit": _PARTITION_MEMORY}
    queries = " ".join(check.sql for check in checks)
    with connect(store, queries, lambda origin: pieces.get(origin.role, ()), threads=1, **limit) as connection:
        for check in checks:
            # The smallest rows are the examples, so that they do not depend on the order of the scan.
            summary = (
                f"SELECT count(*), min(example, {MAX_EXAMPLES}) FROM (SELECT "
                f"left(concat_ws(' | ', *COLUMNS(*)), {_EXAMPLE_CHARACTERS}) AS example FROM (\n{check.sql}\n))"
            )
            try:
                ((rows, examples),) = connection.execute(summary).fetchall()
            except duckdb.IOException:  # The disk's fault, not the query's.
                raise
            except duckdb.Error as error:
                raise UserError(f"check {check.name} could not run: {str(error).split('LINE ')[0].strip()}") from None
            if rows:
                findings[check.name] = Finding(rows, examples)
    return findings
