"""Running checks over data files."""

from collections.abc import Mapping, Sequence

import duckdb

from data_assets.errors import UserError
from data_assets.quality.check import MAX_EXAMPLES, Check
from data_assets.store.layout import Store
from data_assets.store.manifests import Finding
from data_assets.store.sql import Piece, connect

_EXAMPLE_CHARACTERS = 300


def run_checks(store: Store, checks: Sequence[Check], pieces: Mapping[str, Sequence[Piece]]) -> dict[str, Finding]:
    findings = {}
    with connect(
        store, " ".join(check.sql for check in checks), lambda role: pieces.get(role, ()), threads=1
    ) as connection:
        for check in checks:
            # The smallest rows are the examples, so that they do not depend on the order of the scan.
            summary = (
                f"SELECT count(*), min(example, {MAX_EXAMPLES}) FROM "
                f"(SELECT left(concat_ws(' | ', *COLUMNS(*)), {_EXAMPLE_CHARACTERS}) AS example FROM (\n{check.sql}\n))"
            )
            try:
                ((rows, examples),) = connection.execute(summary).fetchall()
            except duckdb.Error as error:
                raise UserError(f"check {check.name} could not run: {error}") from None
            if rows:
                findings[check.name] = Finding(rows, examples)
    return findings
