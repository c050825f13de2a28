"""The step `starcoder`."""

import pyarrow as pa

from data_assets.curation.drop import Drop
from data_assets.curation.rules import verdicts
from data_assets.curation.starcoder import broken_rules


def starcoder(
    text: pa.Array, *, max_line_length: int = 1000, max_mean_line_length: float = 100, min_alphanumerics: float = 0.25
) -> list[bool | Drop]:
    """StarCoder's line and character rules for source code (Li et al. 2023, arXiv 2305.06161)."""
    broken = broken_rules(
        text,
        max_line_length=max_line_length,
        max_mean_line_length=max_mean_line_length,
        min_alphanumerics=min_alphanumerics,
    )
    return verdicts(broken)
