"""A stored entropy model is one safetensors file, whose header says what kind it is."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from data_assets.entropy.sizes import Shape
from data_assets.entropy.tokens import Offsets, Text, token_offsets

Progress = Callable[[float], None]  # Is told the share that is done.
Weights = dict[str, NDArray[Any]]


def unwatched(share: float) -> None:
    """The `Progress` of work that nobody waits for."""


class Scorer(Protocol):
    def entropies(self, text: Text, offsets: Offsets) -> NDArray[np.float16]:
        """For each of the documents' tokens, the entropy in nats of the prediction for the token after it."""

    def pieces(self, text: Text, offsets: Offsets) -> Iterator[NDArray[np.float16]]:
        """The same, a run at a time. A GPU goes on with the next ones while the caller has this."""


def watched_pieces(scorer: Scorer, text: Text, offsets: Offsets, progress: Progress) -> Iterator[NDArray[np.float16]]:
    done, total = 0, token_offsets(offsets)[-1]
    for piece in scorer.pieces(text, offsets):
        progress((done := done + len(piece)) / max(total, 1))
        yield piece


def save_model(tensors: Weights, header: Mapping[str, Any], path: Path) -> None:
    # One entry, because safetensors writes several in no fixed order.
    save_file(tensors, path, {"entropy_model": json.dumps(header, sort_keys=True)})


def read_model(path: Path) -> tuple[Weights, dict[str, Any]]:
    with safe_open(path, "np") as stored:
        return load_file(path), json.loads(stored.metadata()["entropy_model"])


@lru_cache(maxsize=1)
def load_scorer(
    path: Path, reset_at_newline: bool = False, precision: str = "auto", device: str | None = None
) -> Scorer:
    """Loaded once in a process: a file in the store never changes. Only a transformer imports torch."""
    tensors, header = read_model(path)
    if header["kind"] == "ngram":
        from data_assets.entropy.lookup import LookupTable

        return LookupTable(tensors["table"])
    from data_assets.entropy.runtime import choose_runtime
    from data_assets.entropy.scoring import TransformerScorer

    return TransformerScorer(Shape(**header["shape"]), tensors, choose_runtime(precision, device), reset_at_newline)


def save_transformer(shape: Shape, weights: Weights, path: Path) -> None:
    save_model(weights, {"kind": "transformer", "shape": asdict(shape)}, path)
