"""What every entropy model can do, and loading a stored one of either kind."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from data_assets.entropy.models import Progress, read_model
from data_assets.entropy.sizes import Shape
from data_assets.entropy.tokens import Offsets, Text, token_offsets


class Scorer(Protocol):
    def entropies(self, text: Text, offsets: Offsets) -> NDArray[np.float16]:
        """For each of the documents' tokens, the entropy in nats of the prediction for the token after it."""

    def pieces(self, text: Text, offsets: Offsets) -> Iterator[NDArray[np.float16]]:
        """The same, a run at a time. A GPU goes on with the next ones while the caller has this."""

    def incremental(self) -> Callable[[int], float]:
        """A function that is given a new document's bytes in turn, and returns the entropy after each."""


def score(scorer: Scorer, text: Text, offsets: Offsets, progress: Progress) -> NDArray[np.float16]:
    """`scorer.entropies`, saying how far it has come."""
    values, done = np.empty(token_offsets(offsets)[-1], np.float16), 0
    for piece in scorer.pieces(text, offsets):
        if len(piece) == len(values):  # No copy is needed.
            return piece
        values[done : done + len(piece)] = piece
        progress((done := done + len(piece)) / max(len(values), 1))
    if done != len(values):
        raise RuntimeError(f"the model gave {done:,} entropies for {len(values):,} tokens")
    return values


@lru_cache(maxsize=1)
def load_scorer(
    path: Path, reset_at_newline: bool = False, precision: str = "auto", device: str | None = None
) -> Scorer:
    """Loaded once in a process: a file in the store never changes. Only a transformer imports torch."""
    tensors, header = read_model(path)
    if header["kind"] == "ngram":
        from data_assets.entropy.lookup import LookupTable

        return LookupTable(tensors)
    from data_assets.entropy.runtime import choose_runtime
    from data_assets.entropy.scoring import TransformerScorer

    return TransformerScorer(Shape(**header["shape"]), tensors, choose_runtime(precision, device), reset_at_newline)
