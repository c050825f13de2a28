"""Finding the threshold that gives a wanted mean patch size.

Under every rule, raising the threshold only takes boundaries away, and that never adds a patch, whatever
`max_patch_length` is. So the mean size grows with the threshold, and bisection finds it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from data_assets.entropy.rules import PatchRule, patch_lengths
from data_assets.entropy.tokens import Column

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
