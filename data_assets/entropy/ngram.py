"""Fitting the n-gram model: interpolated Kneser-Ney over byte tokens, by sorting.

After a context, a token has its discounted count's share, and what the discounts free is spread as after the next
shorter context. All tokens not seen after a context scale alike, so its exact entropy follows from the seen ones and
the shorter context's entropy: the cost is that of one sort, not of 260 terms a context.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from data_assets.entropy.lookup import ORDER, TOKEN_BITS, Keys, build_table, grams
from data_assets.entropy.tokens import VOCAB_SIZE, Offsets, Text

# A rarer context backs off. Keeping it would give the documents that were fitted on lower entropies than new ones.
MIN_OCCURRENCES = 8
# A count c is lowered by DISCOUNT * c ** DISCOUNT_POWER, because repeats tend to come from one document.
DISCOUNT, DISCOUNT_POWER = 0.85, 0.4

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class _Level:
    """The contexts of one length and the tokens seen after them, both sorted."""

    contexts: Keys
    occurrences: Keys
    freed: Floats
    entropies: Floats
    grams: Keys
    probabilities: Floats


@dataclass(frozen=True)
class NgramModel:
    levels: list[_Level]  # By length of context, from 0.

    def table(self) -> Keys:
        contexts, occurrences, entropies = (
            np.concatenate([getattr(level, name) for level in self.levels])
            for name in ("contexts", "occurrences", "entropies")
        )
        order = np.argsort(-occurrences, kind="stable")
        return build_table(contexts[order], entropies[order].astype(np.float16))

    def bits_per_byte(self, text: Text, offsets: Offsets) -> float:
        """The mean cost of each byte and each document's end."""
        wanted, counts = np.unique(grams(text, offsets), return_counts=True)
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
    seen = grams(text, offsets)
    seen.sort()
    firsts = _run_starts(seen)
    seen, counts = seen[firsts], np.diff(firsts, append=len(seen))
    occurrences = counts
    tallies = []
    for length in range(ORDER, -1, -1):
        firsts = _run_starts(seen >> TOKEN_BITS)
        common = np.add.reduceat(occurrences, firsts) >= (MIN_OCCURRENCES if length else 0)
        kept = np.repeat(common, np.diff(firsts, append=len(seen)))
        tallies.append((seen[kept], counts[kept], occurrences[kept]))
        if length:
            # A shorter gram counts once for each kept gram that ends in it, and in full for those that back off to it.
            seen, shorter = np.unique(_shorten(seen, length - 1), return_inverse=True)
            counts = np.bincount(shorter, np.where(kept, 1, counts)).astype(np.int64)
            occurrences = np.bincount(shorter, occurrences).astype(np.int64)
    levels: list[_Level] = []
    for tally in reversed(tallies):
        levels.append(_smooth(*tally, levels))
    return NgramModel(levels)


def _smooth(seen: Keys, counts: Keys, occurrences: Keys, shorter: list[_Level]) -> _Level:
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
    discounts = DISCOUNT * counts**DISCOUNT_POWER
    totals = total(counts)
    freed = total(discounts) / totals
    probabilities = (counts - discounts) / np.repeat(totals, widths) + np.repeat(freed, widths) * base
    unseen = freed * (base_entropies + total(base * np.log(base)) - np.log(freed) * (1 - total(base)))
    entropies = np.maximum(unseen - total(probabilities * np.log(probabilities)), 0)
    return _Level(
        seen[firsts] >> TOKEN_BITS, np.add.reduceat(occurrences, firsts), freed, entropies, seen, probabilities
    )


def _shorten(keys: Keys, context_length: int) -> Keys:
    return keys & ((1 << (context_length + 1) * TOKEN_BITS) - 1)


def _run_starts(keys: Keys) -> NDArray[np.intp]:
    return np.flatnonzero(np.append(True, keys[1:] != keys[:-1])[: len(keys)])


def _find(keys: Keys, wanted: Keys) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """Where the wanted keys that are there lie, and which those are."""
    at = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    found = keys[at] == wanted
    return at[found], found
