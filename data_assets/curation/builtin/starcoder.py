"""The line and character rules for source code that StarCoder's data went through (Li et al. 2023, arXiv 2305.06161).

The thresholds are the defaults of the `basic` filter in github.com/bigcode-project/bigcode-dataset.
"""

import numba
import numpy as np
import pyarrow as pa

from data_assets.curation.characters import ALPHANUMERIC, Bytes, Kinds, character_at, character_tables
from data_assets.curation.drop import Drop
from data_assets.curation.rules import ratio, verdicts
from data_assets.curation.segmentation import Counts, Offsets, line_at, text_slices


def starcoder(
    text: pa.Array, *, max_line_length: int = 1000, max_mean_line_length: float = 100, min_alphanumerics: float = 0.25
) -> list[bool | Drop]:
    counts = np.zeros((len(text), 5), np.int64)
    for rows, own, offsets in text_slices(text):
        _count(own, offsets, character_tables().kinds, counts[rows])
    characters, alphanumeric, in_lines, lines, longest = counts.T
    return verdicts(
        {
            "long_line": longest > max_line_length,
            "long_mean_line": ratio(in_lines, lines) > max_mean_line_length,
            "few_alphanumerics": alphanumeric / np.maximum(characters, 1) < min_alphanumerics,
        }
    )


@numba.njit(cache=True)
def _count(text: Bytes, offsets: Offsets, kinds: Kinds, counts: Counts) -> None:
    for document in range(len(counts)):
        at, stop = offsets[document], offsets[document + 1]
        characters = alphanumeric = in_lines = lines = longest = 0
        while at < stop:
            _, at, length = line_at(text, at, stop, kinds)
            in_lines, lines, longest = in_lines + length, lines + 1, max(longest, length)
        at = offsets[document]
        while at < stop:
            code, at = character_at(text, at)
            characters += 1
            alphanumeric += kinds[np.uint64(code)] & ALPHANUMERIC != 0
        for column, count in enumerate((characters, alphanumeric, in_lines, lines, longest)):
            counts[document, column] = count
