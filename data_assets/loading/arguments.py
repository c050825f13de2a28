"""Checking a reader's arguments, and filling in those left out."""

import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any

from data_assets.errors import UserError, suggest
from data_assets.mixtures.weights import is_glob
from data_assets.store.layout import Store

_DEFAULT_TOKENIZER = "bpe"


def whole_number(name: str, value: Any, least: int) -> int:
    if not hasattr(value, "__index__") or value < least:
        raise UserError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return operator.index(value)


def partition_names(partitions: str | Sequence[str] | None) -> list[str] | None:
    if partitions is None:
        return None
    if not (names := sorted({partitions} if isinstance(partitions, str) else set(partitions))):
        raise UserError("partitions is empty. Leave it out to read them all.")
    return names


def positive_weights(weights: Mapping[str, float], partitions: list[str] | None) -> dict[str, float]:
    """The weights of the partitions to be read, in order of name. Beside a glob, a 0 stays, as an exception to it."""
    if not isinstance(weights, Mapping):
        raise UserError('weights must give each partition its weight, such as {"python": 3, "prose": 1}')
    for name, weight in weights.items():
        if not isinstance(name, str):
            raise UserError(f"the keys of weights are partitions or globs, so write {name!r} in quotes")
        if not (hasattr(weight, "__float__") and math.isfinite(weight) and weight >= 0):
            raise UserError(f"the weight of {name!r} must be a number of at least 0, not {weight!r}")
    if partitions and (odd := sorted(weights.keys() ^ set(partitions))):
        raise UserError(f"{odd[0]!r} is in only one of weights and partitions. With weights, leave partitions out.")
    if not (positive := {name: float(weights[name]) for name in sorted(weights) if weights[name]}):
        raise UserError("at least one weight must be above 0")
    return {name: float(weights[name]) for name in sorted(weights)} if any(map(is_glob, positive)) else positive


def built_partitions(store: Store, asset: str) -> set[str]:
    return {str(node.partition) for node, ref in store.refs.all(asset).items() if ref.current}


def covers(store: Store, asset: str, base: str, partitions: Sequence[str] | None) -> bool:
    """Whether `asset` is built for the partitions named, or else for all that `base` is built for."""
    built = built_partitions(store, asset)
    return bool(built) and built >= set(partitions or built_partitions(store, base))


def tokenizer_name(store: Store, name: str | None) -> str:
    """The one named, the only one, or the one with the default name."""
    store.require_pushed(f"tokenizer/{name}" if name else "tokenizer")
    refs = store.refs.all("tokenizer")
    built = [node.asset.partition("/")[2] for node, ref in refs.items() if ref.current]
    if not built:
        raise UserError(
            "no tokenizer is built. Have one under `tokenizers`, and run `data-assets build --select shards`."
        )
    if not isinstance(name, str | None):
        raise UserError(f"tokenizer= takes a name from the config, not a {type(name).__name__}: {', '.join(built)}")
    if name is None and len(built) > 1 and _DEFAULT_TOKENIZER not in built:
        raise UserError(
            f"this store has several tokenizers, so name one (tokenizer= or --tokenizer): {', '.join(built)}"
        )
    name = name or (built[0] if len(built) == 1 else _DEFAULT_TOKENIZER)
    if name not in built:
        raise UserError(f"there is no tokenizer {name!r}; {suggest(name, built)}")
    return name
