"""The `checks` section."""

from typing import Annotated

from pydantic import Field, StringConstraints

from data_assets.config.section import Section
from data_assets.config.selection import OneOrMore

Share = Annotated[float, Field(ge=0, le=1)]
CheckName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,63}$")]


class CustomCheck(Section):
    sql: str  # A query for the rows that should not exist.
    description: str = "A check from the config."
    asset: str | None = None  # Default: the last one whose view the query reads.
    blocking: bool = True
    max_rate: Share = 0  # Of the asset's documents.


class Checks(Section):
    max_reject_rate: Share = 0.01
    max_size_drift: Share = 0.3

    max_drop_rate: Share = 0.5
    max_empty_rate: Share = 0.1
    max_garbled_rate: Share = 0.01
    max_duplicate_rate: Share = 0.1
    max_leak_rate: Share = 0

    max_unknown_rate: Share = 0.001
    max_truncation_rate: Share = 0.05
    min_relative_compression: Share = 0.6
    max_patch_size_ratio: float = Field(default=2, ge=1)

    block: Annotated[tuple[CheckName, ...], OneOrMore] = ()  # Warnings that are to stop the build.
    skip: Annotated[tuple[CheckName, ...], OneOrMore] = ()  # Warnings that are not to run.
    custom: dict[CheckName, CustomCheck] = Field(default_factory=dict)
