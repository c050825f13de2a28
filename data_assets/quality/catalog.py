"""Which checks each asset has."""

from data_assets.config.project import Config
from data_assets.quality.check import Check
from data_assets.quality.integrity import INTEGRITY_CHECKS
from data_assets.store.snapshots import kind_of


def checks_for(config: Config, asset: str) -> list[Check]:
    checks = list(INTEGRITY_CHECKS.get(kind_of(asset), ()))
    if asset == "chunks":
        checks.append(
            Check(
                "few_rejects",
                "Few rows were refused.",
                "SELECT source_file, source_row, reason FROM rejects",
                tolerance=config.checks.max_reject_rate,
                per="rows",
            )
        )
    return checks
