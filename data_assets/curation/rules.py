"""From what is counted in each text to a filter's verdicts."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from data_assets.curation.drop import Drop


def ratio(part: NDArray[Any], whole: NDArray[Any]) -> NDArray[np.float64]:
    """NaN, which breaks no rule, where there is no whole."""
    return np.where(whole > 0, part / np.maximum(whole, 1), np.nan)


def verdicts(broken: Mapping[str, NDArray[np.bool_]]) -> list[bool | Drop]:
    """True for each text that breaks no rule. Otherwise the first rule that it breaks is the reason."""
    rules = np.stack(list(broken.values()))
    choices: list[bool | Drop] = [*map(Drop, broken), True]
    return [choices[first] for first in np.where(rules.any(axis=0), rules.argmax(axis=0), len(rules)).tolist()]
