"""What near duplicates are found by. Each document gets two summaries of its set of shingles.

Its *bands* propose pairs: each is the hash of a few MinHash values, and similar documents are likely to share one.
Its *sketch*, the smallest 512 shingle hashes, then decides: it gives the Jaccard similarity exactly for short
documents, and for long ones with a standard error of 0.02.

The MinHash values come from one permutation: each is the smallest shingle of one of 128 bins. Only an empty bin takes
a permutation of its own, so a long text costs one step for each shingle and not 128.
"""

import numba
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xxhash import xxh3_128_digest

from data_assets.curation.runs import normalized, scramble, word_runs
from data_assets.store.tables import list_column

SKETCH_SIZE = 512
_HASHES = 128
_EMPTY = np.uint32(0xFFFFFFFF)
_LEAST_RECALL = 0.9  # For a pair that is just at the threshold.

Words = NDArray[np.uint32]
Keys = NDArray[np.uint64]

# From a generator whose stream NumPy has frozen.
_MULTIPLIERS, _ADDENDS = np.random.RandomState(0).randint(0, 2**32, (2, _HASHES), np.uint32) | np.uint32(1)
_WEIGHTS = np.random.RandomState(1).randint(0, 2**64, _HASHES, np.uint64) | np.uint64(1)


def band_rows(threshold: float) -> int:
    """The most MinHash values that a band can hold: the more, the fewer dissimilar pairs are proposed."""
    return max(rows for rows in range(1, 17) if 1 - (1 - threshold**rows) ** (_HASHES // rows) >= _LEAST_RECALL)


def sign(texts: pa.Array, text_hashes: pa.Array, shingle_words: int, rows: int) -> dict[str, pa.Array]:
    """The columns `sketch`, `bands` and `identity`. A text that has no shingle has an empty sketch, and bands of 0.

    `identity` is the text's hash. Where no shingle can show that two texts differ only in normal form, it shows that.
    """
    bands, sizes = np.zeros((len(texts), _HASHES // rows), np.uint64), np.zeros(len(texts) + 1, np.int64)
    sketches, first = [np.empty(0, np.uint32)], 0
    for hashes, counts in word_runs(texts, shingle_words):
        kept = _fill_bands(hashes, counts, rows, _MULTIPLIERS, _ADDENDS, _WEIGHTS, bands[first:])
        hashes[:kept].sort()  # One sort orders the shingles of every document.
        sketches.append(_smallest(hashes[:kept], sizes[first + 1 :]))
        first += len(counts)
    short = pc.and_(sizes[1:] == 0, pc.invert(pc.string_is_ascii(texts)))
    normal = [xxh3_128_digest(normalized(text).encode()) for text in texts.filter(short).to_pylist()]
    return {
        "sketch": list_column(np.concatenate(sketches), np.cumsum(sizes)),
        "bands": pa.FixedSizeListArray.from_arrays(bands.ravel(), bands.shape[1]),
        "identity": pc.replace_with_mask(text_hashes, short, pa.array(normal, text_hashes.type)),
    }


@numba.njit(cache=True)
def _fill_bands(
    hashes: Keys, counts: NDArray[np.int64], rows: int, multipliers: Words, addends: Words, weights: Keys, bands: Keys
) -> int:
    """The shingles that may belong to a sketch end up at the start of `hashes`, each under its document's number.

    Returns how many those are.
    """
    half = np.uint64(32)
    least, binned, shingles = (
        np.empty(_HASHES, np.uint32),
        np.empty(_HASHES, np.uint32),
        np.empty(len(hashes), np.uint32),
    )
    for at in range(len(hashes)):
        shingles[at] = hashes[at] >> half
    start, kept = 0, np.uint64(0)
    for document in range(len(counts)):
        own = shingles[start : start + counts[document]]
        start += len(own)
        if not len(own):
            continue
        for index in range(_HASHES):
            least[index] = binned[index] = _EMPTY
        for shingle in own:
            slot = np.uint64(shingle) % np.uint64(_HASHES)
            binned[slot] = min(binned[slot], shingle)
        # Two orders of the same loops: the longer goes inside, where it is vectorized.
        if len(own) < _HASHES:
            for shingle in own:
                for index in range(_HASHES):
                    least[index] = min(least[index], np.uint32(shingle * multipliers[index] + addends[index]))
        else:
            for index in range(_HASHES):
                if binned[index] == _EMPTY:
                    lowest, multiplier, addend = _EMPTY, multipliers[index], addends[index]
                    for at in range(len(own)):
                        lowest = min(lowest, np.uint32(own[at] * multiplier + addend))
                    least[index] = lowest
        total = np.uint64(0)
        for index in range(_HASHES):
            least[index] = least[index] if binned[index] == _EMPTY else binned[index]
            total += binned[index]
        for band in range(bands.shape[1]):
            key = np.uint64(0)
            for index in range(band * rows, band * rows + rows):
                key += least[np.uint64(index)] * weights[np.uint64(index)]
            bands[document, band] = scramble(key)
        # The bins' minima show how dense the distinct shingles are. About two sketches' worth lie below this.
        limit, owner = total // np.uint64(_HASHES * _HASHES // (2 * SKETCH_SIZE)), np.uint64(document) << half
        for shingle in own:
            hashes[kept] = owner | shingle
            kept += np.uint64(shingle <= limit)
    return np.int64(kept)  # type: ignore[return-value]


@numba.njit(cache=True)
def _smallest(ordered: Keys, sizes: NDArray[np.int64]) -> Words:
    sketches, kept = np.empty(len(ordered), np.uint32), 0
    for at in range(len(ordered)):
        owner = ordered[at] >> np.uint64(32)
        if sizes[owner] < SKETCH_SIZE and (not at or ordered[at] != ordered[at - 1]):
            sketches[np.uint64(kept)] = ordered[at]
            sizes[owner] += 1
            kept += 1
    return sketches[:kept].copy()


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
