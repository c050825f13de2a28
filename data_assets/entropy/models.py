"""A stored entropy model is one safetensors file, whose header says what kind it is."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from data_assets.entropy.sizes import Shape

Progress = Callable[[float], None]  # Is told the share that is done.
Weights = dict[str, NDArray[Any]]


def unwatched(share: float) -> None:
    """The `Progress` of work that nobody waits for."""


def save_model(tensors: Weights, header: Mapping[str, Any], path: Path) -> None:
    # One entry, because safetensors writes several in no fixed order.
    save_file(tensors, path, {"entropy_model": json.dumps(header, sort_keys=True)})


def read_model(path: Path) -> tuple[Weights, dict[str, Any]]:
    with safe_open(path, "np") as stored:
        return load_file(path), json.loads(stored.metadata()["entropy_model"])


def save_transformer(shape: Shape, weights: Weights, path: Path) -> None:
    save_model(weights, {"kind": "transformer", "shape": asdict(shape)}, path)
