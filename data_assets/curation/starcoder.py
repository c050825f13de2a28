"""The line and character rules for source code that StarCoder's data went through (Li et al. 2023, arXiv 2305.06161).

The thresholds are the defaults of the `basic` filter in github.com/bigcode-project/bigcode-dataset.
"""

import numba
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from data_assets.curation.characters import ALPHANUMERIC, LINE_BREAK, Bytes, character_at, character_tables
from data_assets.store.tables import ragged

_RETURN, _NEWLINE = b"\r\n"


def broken_rules(texts: pa.Array) -> dict[str, NDArray[np.bool_]]:
    counts = np.zeros((len(texts), 5), np.int64)
    _count(*ragged(texts), character_tables().kinds, counts)
    characters, alphanumeric, in_lines, lines, longest = counts.T
    return {
        "long_line": longest > 1000,
        "long_mean_line": in_lines > 100 * lines,
        "few_alphanumerics": alphanumeric / np.maximum(characters, 1) < 0.25,
    }


@numba.njit(cache=True)
def _count(text: Bytes, offsets: NDArray[np.int32], kinds: NDArray[np.uint16], counts: NDArray[np.int64]) -> None:
    for document in range(len(counts)):
        at, stop = int(offsets[document]), offsets[document + 1]
        characters = alphanumeric = in_lines = lines = longest = length = code = 0
        while at < stop:
            previous = code
            code, at = character_at(text, at)
            kind = kinds[np.uint64(code)]
            characters += 1
            alphanumeric += kind & ALPHANUMERIC != 0
            if kind & LINE_BREAK:
                lines += previous != _RETURN or code != _NEWLINE
                length = 0
            else:
                in_lines, length = in_lines + 1, length + 1
                longest = max(longest, length)
        for column, count in enumerate((characters, alphanumeric, in_lines, lines + int(length > 0), longest)):
            counts[document, column] = count
