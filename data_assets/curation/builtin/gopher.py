"""The step `gopher`."""

import pyarrow as pa

from data_assets.curation.drop import Drop
from data_assets.curation.gopher import broken_rules
from data_assets.curation.rules import verdicts


def gopher(
    text: pa.Array,
    *,
    min_words: int = 50,
    max_words: int = 100_000,
    min_mean_word_length: float = 3,
    max_mean_word_length: float = 10,
    max_hashes: float = 0.1,
    max_ellipses: float = 0.1,
    max_bullet_lines: float = 0.9,
    max_ellipsis_lines: float = 0.3,
    min_alphabetic_words: float = 0.8,
    min_stop_words: int = 2,
) -> list[bool | Drop]:
    """Gopher's quality rules for English prose (Rae et al. 2021, arXiv 2112.11446, appendix A)."""
    broken = broken_rules(
        text,
        min_words=min_words,
        max_words=max_words,
        min_mean_word_length=min_mean_word_length,
        max_mean_word_length=max_mean_word_length,
        max_hashes=max_hashes,
        max_ellipses=max_ellipses,
        max_bullet_lines=max_bullet_lines,
        max_ellipsis_lines=max_ellipsis_lines,
        min_alphabetic_words=min_alphabetic_words,
        min_stop_words=min_stop_words,
    )
    return verdicts(broken)
