"""Fitting the n-gram model: interpolated Kneser-Ney over byte tokens, by sorting.

After a context, a token has its discounted count's share, and what the discounts free is spread as after the next
shorter context. All tokens not seen after a context scale alike, so its exact entropy follows from the seen ones and
the shorter context's entropy: the cost is that of one sort, not of 260 terms a context.
"""

from dataclasses import dataclass

import numpy as np
from numba import njit
from numpy.typing import NDArray

from data_assets.entropy.lookup import ORDER, TOKEN_BITS, Keys, kernel_column
from data_assets.entropy.models import Weights
from data_assets.entropy.tokens import BOS, BYTE_OFFSET, EOS, VOCAB_SIZE, Column, Offsets, Text

# What one document repeats says little about the next, so evidence is counted in groups of documents. Otherwise the
# documents that were fitted on would get lower entropies, and longer patches, than new ones.
GROUPS = 64
MIN_GROUPS = 10  # A context that is seen in fewer backs off.
DISCOUNT = 0.9  # Of a gram's mean count in the groups that have it.
_MOST_SHARE, _MOST_TIMES_MEAN = 0.002, 4  # A document is trimmed to the larger of these.
_CONTEXTS = VOCAB_SIZE**ORDER
_START = sum(BOS * VOCAB_SIZE**age for age in range(ORDER))

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class _Level:
    """The contexts of one length and the tokens seen after them, both sorted."""

    contexts: Keys
    totals: Floats
    freed: Floats
    entropies: Floats
    grams: Keys
    probabilities: Floats


@dataclass(frozen=True)
class NgramModel:
    levels: list[_Level]  # By length of context, from 0.

    def stored(self) -> Weights:
        """What a `LookupTable` is made from."""
        contexts, totals, entropies = (
            np.concatenate([getattr(level, name) for level in self.levels])
            for name in ("contexts", "totals", "entropies")
        )
        order = np.argsort(-totals, kind="stable")
        return {"contexts": contexts[order], "entropies": entropies[order].astype(np.float16)}

    def bits_per_byte(self, text: Text, offsets: Offsets) -> float:
        """The mean cost of each byte and each document's end."""
        wanted, counts = np.unique(_grams(text, offsets), return_counts=True)
        wanted = _as_keys(wanted)
        probabilities = np.full(len(wanted), 1 / VOCAB_SIZE)
        for length, level in enumerate(self.levels):
            if len(level.contexts):
                shortened = _shorten(wanted, length)
                at, found = _find(level.contexts, shortened >> TOKEN_BITS)
                probabilities[found] *= level.freed[at]
                at, found = _find(level.grams, shortened)
                probabilities[found] = level.probabilities[at]
        return float(np.average(-np.log2(probabilities), weights=counts))


def fit_ngram(text: Text, offsets: Offsets) -> NgramModel:
    seen, counts, groups = _tally(*_trim(text, offsets))
    tallies = []
    for length in range(ORDER, -1, -1):
        firsts = _run_starts(seen >> TOKEN_BITS)
        common = np.bitwise_count(np.bitwise_or.reduceat(groups, firsts)) >= (MIN_GROUPS if length else 0)
        kept = np.repeat(common, np.diff(firsts, append=len(seen)))
        tallies.append((seen[kept], counts[kept], np.bitwise_count(groups[kept])))
        if length:
            # A shorter gram counts once for each kept gram that ends in it, and by their groups for the others.
            shorter = _shorten(seen, length - 1)
            order = np.argsort(shorter)
            firsts = _run_starts(shorter[order])
            counts = np.add.reduceat(np.where(kept, 1, np.bitwise_count(groups)).astype(np.int64)[order], firsts)
            seen, groups = shorter[order[firsts]], np.bitwise_or.reduceat(groups[order], firsts)
    levels: list[_Level] = []
    for tally in reversed(tallies):
        levels.append(_smooth(*tally, levels))
    return NgramModel(levels)


def _trim(text: Text, offsets: Offsets) -> Column:
    """Keep only the start of a document that dwarfs the others. Such are mostly generated, and would be memorized."""
    sizes = np.diff(offsets)
    kept = np.minimum(sizes, int(sizes.sum() * max(_MOST_SHARE, _MOST_TIMES_MEAN / len(sizes))))
    inside = np.repeat(np.tile([True, False], len(sizes)), np.column_stack([kept, sizes - kept]).ravel())
    return text[offsets[0] : offsets[-1]][inside], np.append(0, np.cumsum(kept))


def _tally(text: Text, offsets: Offsets) -> tuple[Keys, Keys, NDArray[np.uint64]]:
    """The distinct grams, how often each occurs, and a bit for each group that it occurs in."""
    seen = _grams(text, offsets)
    starts = offsets[:-1] - offsets[0] + np.arange(len(offsets) - 1)
    # A group takes every 64th document. The text is also cut in 64, so that one long document fills all groups.
    starts = np.union1d(starts, np.arange(GROUPS) * len(seen) // GROUPS)
    seen *= GROUPS
    seen += np.repeat((np.arange(len(starts)) % GROUPS).astype(np.uint8), np.diff(starts, append=len(seen)))
    seen.sort()
    distinct, counts, bits = _count_sorted(seen)
    del seen  # It is the largest array of the fit.
    return _as_keys(distinct), counts, bits


@njit(cache=True)
def _count_sorted(seen: Keys) -> tuple[Keys, Keys, NDArray[np.uint64]]:
    size = 0
    for at in range(len(seen)):
        size += at == 0 or seen[at] // GROUPS != seen[at - 1] // GROUPS
    distinct, counts, bits = np.empty(size, np.int64), np.zeros(size, np.int64), np.zeros(size, np.uint64)
    last = -1
    for value in seen:
        last += last < 0 or value // GROUPS != distinct[last]
        distinct[last] = value // GROUPS
        counts[last] += 1
        bits[last] |= np.uint64(1) << np.uint64(value % GROUPS)
    return distinct, counts, bits


def _grams(text: Text, offsets: Offsets) -> Keys:
    """Each token but BOS below its context, in base `VOCAB_SIZE`: at 9 bits a token there is no room for the group."""
    result = np.empty(offsets[-1] - offsets[0] + len(offsets) - 1, np.int64)
    _fill_grams(*kernel_column(text, offsets), result)
    return result


@njit(cache=True)
def _fill_grams(text: Text, offsets: Keys, result: Keys) -> None:
    filled = 0
    for row in range(len(offsets) - 1):
        gram, end = _START, offsets[row + 1]
        for at in range(offsets[row], end + 1):
            gram = gram % _CONTEXTS * VOCAB_SIZE + (text[at] + BYTE_OFFSET if at < end else EOS)
            result[filled] = gram
            filled += 1


def _as_keys(grams: Keys) -> Keys:
    """With `TOKEN_BITS` for each token, which keeps their order."""
    keys = np.zeros_like(grams)
    for age in range(ORDER + 1):
        grams, tokens = np.divmod(grams, VOCAB_SIZE)
        keys |= tokens << age * TOKEN_BITS
    return keys


def _smooth(seen: Keys, counts: Keys, groups: NDArray[np.uint8], shorter: list[_Level]) -> _Level:
    firsts = _run_starts(seen >> TOKEN_BITS)
    widths = np.diff(firsts, append=len(seen))

    def total(values: NDArray[np.generic]) -> Floats:
        return np.add.reduceat(values, firsts).astype(np.float64)

    if shorter:
        below, ends = shorter[-1], _shorten(seen, len(shorter) - 1)
        base = below.probabilities[np.searchsorted(below.grams, ends)]
        base_entropies = below.entropies[np.searchsorted(below.contexts, ends[firsts] >> TOKEN_BITS)]
    else:
        base, base_entropies = np.full(len(seen), 1 / VOCAB_SIZE), np.log([VOCAB_SIZE])
    discounts = DISCOUNT * np.maximum(counts / groups, 1)
    totals = total(counts)
    freed = total(discounts) / totals
    probabilities = (counts - discounts) / np.repeat(totals, widths) + np.repeat(freed, widths) * base
    unseen = freed * (base_entropies + total(base * np.log(base)) - np.log(freed) * (1 - total(base)))
    entropies = np.maximum(unseen - total(probabilities * np.log(probabilities)), 0)
    return _Level(seen[firsts] >> TOKEN_BITS, totals, freed, entropies, seen, probabilities)


def _shorten(keys: Keys, context_length: int) -> Keys:
    return keys & ((1 << (context_length + 1) * TOKEN_BITS) - 1)


def _run_starts(keys: Keys) -> NDArray[np.intp]:
    return np.flatnonzero(np.append(True, keys[1:] != keys[:-1])[: len(keys)])


def _find(keys: Keys, wanted: Keys) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """Where the wanted keys that are there lie, and which those are."""
    at = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    found = keys[at] == wanted
    return at[found], found
