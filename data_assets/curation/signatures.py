"""What near duplicates are found by. Each document gets two summaries of its set of shingles.

Its *bands* propose pairs: each is the hash of a few MinHash values, and similar documents are likely to share one.
Its *sketch*, the smallest 512 shingle hashes, then decides: it gives the Jaccard similarity exactly for short
documents, and for long ones with a standard error of 0.02.
"""

import numba
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from data_assets.curation.runs import scramble, word_runs
from data_assets.store.tables import list_column

SKETCH_SIZE = 512
_HASHES = 128
_LEAST_RECALL = 0.9  # For a pair that is just at the threshold.

Words = NDArray[np.uint32]

# From a generator whose stream NumPy has frozen.
_MULTIPLIERS, _ADDENDS = np.random.RandomState(0).randint(0, 2**32, (2, _HASHES), np.uint32) | np.uint32(1)


def band_rows(threshold: float) -> int:
    """The most MinHash values that a band can hold: the more, the fewer dissimilar pairs are proposed."""
    return max(rows for rows in range(1, 17) if 1 - (1 - threshold**rows) ** (_HASHES // rows) >= _LEAST_RECALL)


def sign(texts: pa.Array, shingle_words: int, rows: int) -> pa.RecordBatch:
    """A `sketch` and columns `band_0`, ... for each text. One that has no shingle has an empty sketch."""
    bands, sizes = np.empty((_HASHES // rows, len(texts)), np.uint64), np.zeros(len(texts) + 1, np.int64)
    sketches, first = [np.empty(0, np.uint32)], 0
    for runs in word_runs(texts, shingle_words):
        # One sort orders the shingles of every document.
        shingles = np.sort(runs.owners << np.uint64(32) | runs.hashes >> np.uint64(32)).astype(np.uint32)
        kept = _summarize(shingles, runs.counts, first, rows, _MULTIPLIERS, _ADDENDS, bands, sizes[1:])
        sketches.append(shingles[:kept].copy())
        first += len(runs.counts)
    columns = {f"band_{index}": keys for index, keys in enumerate(bands)}
    return pa.record_batch({"sketch": list_column(np.concatenate(sketches), np.cumsum(sizes))} | columns)


@numba.njit(cache=True)
def _summarize(
    shingles: Words,
    counts: NDArray[np.int64],
    first: int,
    rows: int,
    multipliers: Words,
    addends: Words,
    bands: NDArray[np.uint64],
    sizes: NDArray[np.int64],
) -> int:
    """Fill in `bands` and `sizes` from `first` on. The sketches end up at the start of `shingles`, this many long."""
    least = np.empty(_HASHES, np.uint32)
    start = kept = 0
    for document in range(first, first + len(counts)):
        least[:] = 0xFFFFFFFF
        previous, stop = -1, start + counts[document - first]
        for at in range(start, stop):
            shingle = shingles[at]
            if shingle == previous:
                continue
            previous = int(shingle)
            for index in range(_HASHES):
                least[index] = min(least[index], np.uint32(shingle * multipliers[index] + addends[index]))
            if sizes[document] < SKETCH_SIZE:
                shingles[kept] = shingle
                sizes[document] += 1
                kept += 1
        for band in range(len(bands)):
            key = np.uint64(0)
            for index in range(band * rows, band * rows + rows):
                key = scramble(key + least[index])
            bands[band, document] = key
        start = stop
    return kept


@numba.njit(cache=True)
def similar(left: Words, right: Words, threshold: float) -> bool:
    """Whether two sketches reach the threshold. Of a cut sketch, only the union's smallest hashes are a fair sample."""
    sample = SKETCH_SIZE if len(left) == SKETCH_SIZE or len(right) == SKETCH_SIZE else len(left) + len(right)
    most_unshared = (1 - threshold) * sample + 1
    i = j = seen = shared = 0
    while i < len(left) and j < len(right) and seen < sample:
        x, y = left[np.uint64(i)], right[np.uint64(j)]
        i, j, shared, seen = i + int(x <= y), j + int(y <= x), shared + int(x == y), seen + 1
        if seen - shared > most_unshared:
            return False
    return shared / min(sample, seen + len(left) - i + len(right) - j) >= threshold
