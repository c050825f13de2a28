"""Cutting columns of documents into patches: mark the tokens that start one, then measure the gaps.

Finding the threshold that gives a wanted mean patch size.
Under every rule, raising the threshold only takes boundaries away, and that never adds a patch, whatever
`max_patch_length` is. So the mean size grows with the threshold, and bisection finds it.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from data_assets.entropy.tokens import BYTE_OFFSET, VOCAB_SIZE, Column, Offsets, Text, byte_tokens, token_offsets
from data_assets.slicing import row_ranges

Lengths = NDArray[np.unsignedinteger[Any]]
Marks = NDArray[np.bool_]

_SLICE_TOKENS = 1 << 18  # Cut at a time: few enough to stay in the processor's cache.

# NumPy's float16 arithmetic is slow. Entropies are never negative, so their bits are in the order of their values.
VALUE_OF_BITS = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float64)

SPACE_LIKE = np.ones(VOCAB_SIZE, np.bool_)
SPACE_LIKE[BYTE_OFFSET:] = [not (bytes([byte]).isalnum() or 0x80 <= byte <= 0xBF) for byte in range(256)]


@dataclass(frozen=True)
class PatchRule:
    """docs/entropy.md gives each mode's condition."""

    mode: str = "entropy"
    threshold: float | None = None
    monotonicity: bool = False
    threshold_add: float | None = None
    max_patch_length: int | None = None
    include_next_token: bool = False
    size: int = 4


def patch_lengths(
    rule: PatchRule,
    text_bytes: Text,
    text_offsets: Offsets,
    entropies: NDArray[np.float16] | None = None,
    token_starts: tuple[NDArray[np.integer[Any]], Offsets] | None = None,
) -> tuple[Lengths, NDArray[np.int64]]:
    """Every document's patch lengths, in the narrowest unsigned type that holds them, and their offsets.

    `entropy` mode needs the documents' `entropies`, end to end. `bpe` mode needs `token_starts`: a column (values and
    offsets) of the bytes at which each document's tokens begin, counted from the start of that document.
    """
    bounds = token_offsets(text_offsets)
    if rule.mode == "entropy" and (entropies is None or len(entropies) != bounds[-1] or entropies.itemsize != 2):
        raise ValueError("entropy mode needs one float16 entropy for each byte token")
    lengths: list[Lengths] = [np.empty(0, np.uint8)]
    counts = [np.zeros(1, np.int64)]
    for first, stop in row_ranges(bounds, _SLICE_TOKENS):
        inner = bounds[first : stop + 1] - bounds[first]
        # A mark says that a patch starts after its token, so the last one of a document speaks of the next token.
        if rule.mode == "entropy" and entropies is not None:
            marks = _entropy_marks(rule, entropies[bounds[first] : bounds[stop]].view(np.uint16), inner)
        elif rule.mode == "bpe" and token_starts is not None:
            marks = _token_marks(token_starts[0], token_starts[1][first : stop + 1], inner)
        elif rule.mode == "space":
            marks = _space_marks(byte_tokens(text_bytes, text_offsets[first : stop + 1]), inner)
        elif rule.mode in ("static", "byte"):
            marks = _even_marks(rule.size if rule.mode == "static" else 1, inner)
        else:
            raise ValueError(f"cannot patch in mode {rule.mode!r} from what was given")
        sizes, offsets = _measure(marks, inner, rule.include_next_token)
        if rule.max_patch_length:
            sizes, ends = limit_lengths(sizes, rule.max_patch_length)
            offsets = np.append(0, ends[offsets[1:] - 1])
        lengths.append(sizes.astype(np.min_scalar_type(sizes.max())))
        counts.append(np.diff(offsets))
    return np.concatenate(lengths), np.cumsum(np.concatenate(counts))


def _entropy_marks(rule: PatchRule, bits: NDArray[np.uint16], bounds: Offsets) -> Marks:
    if rule.threshold is None:
        raise ValueError("entropy mode needs a threshold")
    marks: Marks = bits >= int(np.searchsorted(VALUE_OF_BITS, rule.threshold, side="right"))
    if rule.monotonicity or rule.threshold_add is not None:
        rise = np.diff(VALUE_OF_BITS.take(bits))  # Exact in float64.
        if rule.threshold_add is None:
            marks[1:] = rise > rule.threshold
        else:
            marks[1:] &= rise > rule.threshold_add
            marks[bounds[:-1][np.diff(bounds) > 2] + 2] = False
        marks[bounds[:-1] + 1] = True
    marks[bounds[:-1]] = True
    return marks


def _space_marks(tokens: NDArray[np.int16], bounds: Offsets) -> Marks:
    marks: Marks = SPACE_LIKE.take(tokens)
    marks[1:] &= ~marks[:-1]
    marks[bounds[:-1]] = marks[bounds[1:] - 1] = True
    return marks


def _token_marks(starts: NDArray[np.integer[Any]], offsets: Offsets, bounds: Offsets) -> Marks:
    marks = np.zeros(bounds[-1], np.bool_)
    marks[starts[offsets[0] : offsets[-1]] + np.repeat(bounds[:-1], np.diff(offsets))] = True
    marks[bounds[:-1]] = marks[bounds[1:] - 2] = True
    return marks


def _even_marks(size: int, bounds: Offsets) -> Marks:
    counts = np.diff(bounds) // size
    before = np.cumsum(counts) - counts
    marks = np.zeros(bounds[-1], np.bool_)
    marks[np.repeat(bounds[:-1] - before * size, counts) + np.arange(size - 1, counts.sum() * size, size)] = True
    return marks


def _measure(marks: Marks, bounds: Offsets, include_next_token: bool) -> tuple[NDArray[np.int32], Offsets]:
    if include_next_token:
        marks, bounds = np.insert(marks, bounds[1:], True), bounds + np.arange(len(bounds))
    marks[bounds[1:] - 1] = True
    sizes = np.empty(np.count_nonzero(marks), np.int32)
    offsets, filled, last = np.zeros(len(bounds), np.int64), 0, -1
    for start in range(0, len(marks), 4 * _SLICE_TOKENS):  # One document may have 100 million patches.
        if len(ends := np.flatnonzero(marks[start : start + 4 * _SLICE_TOKENS])):
            offsets += np.searchsorted(ends, bounds - start)
            sizes[filled] = start + ends[0] - last
            sizes[filled + 1 : filled + len(ends)] = np.diff(ends)
            filled, last = filled + len(ends), start + int(ends[-1])
    return sizes, offsets


def limit_lengths(sizes: NDArray[Any], most: int) -> tuple[NDArray[Any], Offsets]:
    """A longer patch becomes patches of `most` tokens, then the remainder. Also gives where each one's pieces end."""
    whole = (sizes - 1) // most
    ends = np.cumsum(whole + 1)
    limited = np.full(ends[-1], most, sizes.dtype)
    limited[ends - 1] = sizes - whole * most
    return limited, ends


def read_patcher(path: Path, partition: str | None) -> tuple[PatchRule, dict[str, Any]]:
    """The rule for a partition, and `load_scorer`'s settings. One with no threshold of its own has the common one."""
    stored = json.loads(path.read_bytes())
    threshold = stored["thresholds"].get(partition, stored["rule"]["threshold"])
    return PatchRule(**stored["rule"] | {"threshold": threshold}), stored["scoring"]


_BEYOND_ANY_ENTROPY = 6.0  # log(260) is 5.56.
_HALVINGS = 28
_NEAR_ENOUGH = 5e-4


@dataclass(frozen=True)
class Scored:
    """A sample of one partition."""

    column: Column
    entropies: NDArray[np.float16]
    weight: float  # The partition's bytes for each byte of the sample.


def mean_size(rule: PatchRule, samples: Sequence[Scored]) -> float:
    tokens = patches = 0.0
    for sample in samples:
        documents = len(sample.column[1]) - 1
        tokens += sample.weight * (len(sample.entropies) + rule.include_next_token * documents)
        patches += sample.weight * len(patch_lengths(rule, *sample.column, sample.entropies)[0])
    return tokens / patches


def calibrate(rule: PatchRule, samples: Sequence[Scored], target_size: float) -> tuple[float, float]:
    """The threshold whose mean size is nearest the target, and that size."""
    low, high = -_BEYOND_ANY_ENTROPY, _BEYOND_ANY_ENTROPY
    tried = []
    for _ in range(_HALVINGS):
        threshold = (low + high) / 2
        size = mean_size(replace(rule, threshold=threshold), samples)
        tried.append((threshold, size))
        if abs(size / target_size - 1) < _NEAR_ENOUGH:
            break
        low, high = (threshold, high) if size < target_size else (low, threshold)
    return min(tried, key=lambda result: abs(result[1] - target_size))
