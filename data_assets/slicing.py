"""Taking a column of rows a run at a time, so that the work on each stays in the processor's cache."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray


def row_ranges(offsets: NDArray[np.integer[Any]], size: int) -> Iterator[tuple[int, int]]:
    """The first row and the stop of each run of about `size` values. A longer row is not split."""
    firsts = np.searchsorted(offsets[:-1], np.arange(offsets[0], int(offsets[-1]) + 1, size))
    return pairwise(np.unique(np.append(firsts, len(offsets) - 1)).tolist())
