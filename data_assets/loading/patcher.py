"""Patching new text as the store's documents were patched."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from data_assets.entropy.incremental import IncrementalPatcher
from data_assets.entropy.rules import PatchRule, patch_lengths, read_patcher
from data_assets.entropy.scorers import Scorer, load_scorer
from data_assets.entropy.tokens import byte_tokens, column_of
from data_assets.errors import UserError, suggest
from data_assets.loading.arguments import built_partitions
from data_assets.store.layout import Store
from data_assets.store.manifests import Manifest
from data_assets.store.refs import Node
from data_assets.store.snapshots import Lease, served


class Patcher:
    """A document is BOS, its bytes, EOS. Text may be given as `bytes`, which only `bpe` needs to be valid UTF-8."""

    def __init__(self, store: Store, manifest: Manifest, partition: str | None, device: str | None) -> None:
        self._device = device
        self._lease = Lease([store.manifests.path(manifest.id)])
        self._paths = {
            role: store.objects.path(file)
            for source in store.manifests.lineage(manifest).values()
            for role, file in source.parts[0].files.items()
        }
        self.rule, self._scoring = read_patcher(self._paths["patcher"], partition)

    def __call__(self, text: str | bytes) -> list[int]:
        """The lengths of one document's patches."""
        lengths: list[int] = self.batch([text])[0].tolist()
        return lengths

    def batch(self, texts: Sequence[str | bytes]) -> list[NDArray[np.int64]]:
        """The lengths of each document's patches."""
        if isinstance(texts, str | bytes):
            raise TypeError("batch takes a list of texts; call the patcher itself for one")
        documents = list(map(_encoded, texts))
        column = column_of(documents)
        entropies = starts = None
        if self.rule.mode == "entropy":
            entropies = self._scorer.entropies(*column)
        elif self.rule.mode == "bpe" and documents:
            from data_assets.tokenization.encoding import load_encoder
            from data_assets.tokenization.offsets import token_starts

            starts = token_starts(load_encoder(self._paths["tokenizer"]), pa.array(documents, pa.string()))
        lengths, offsets = patch_lengths(self.rule, *column, entropies, starts)
        wide = lengths.astype(np.int64)
        return [wide[start:stop] for start, stop in pairwise(offsets)]

    def incremental(self) -> IncrementalPatcher:
        """For generating one document: it is given a byte at a time, and says whether a patch starts after it."""
        return IncrementalPatcher(self.rule, self._scorer if self.rule.mode == "entropy" else None)

    def tokens(self, text: str | bytes) -> NDArray[np.int64]:
        """The byte tokens that the lengths count."""
        return byte_tokens(*column_of([_encoded(text)])).astype(np.int64)

    def entropies(self, text: str | bytes) -> NDArray[np.float16]:
        """One for each token, in nats."""
        if self.rule.mode != "entropy":
            raise UserError(f"patches of mode {self.rule.mode} have no entropies")
        return self._scorer.entropies(*column_of([_encoded(text)]))

    @cached_property
    def _scorer(self) -> Scorer:
        # One text at a time gains nothing from fp8, which most devices lack.
        scoring = {name: value for name, value in self._scoring.items() if value != "fp8"}
        return load_scorer(self._paths["entropy_model"], device=self._device, **scoring)


def _encoded(text: str | bytes) -> bytes:
    return text.encode() if isinstance(text, str) else text


def stored_rule(store: Store, patcher_manifest: Manifest, partition: str | None) -> PatchRule:
    return read_patcher(store.objects.path(patcher_manifest.parts[0].files["patcher"]), partition)[0]


def load_patcher(store: Store, partition: str | None = None, device: str | None = None) -> Patcher:
    """The patcher that the stored patches were made with. `partition` picks a threshold, if each has its own."""
    store.require_pushed("patcher")
    built = built_partitions(store, "patches")
    if patches := served(store, "patches", [partition] if partition and partition in built else None):
        manifest = store.manifests.read(patches[0].recipe.inputs["patcher"])
    elif current := store.current(Node("patcher")):
        manifest = current
    else:
        raise UserError("the patcher is not built. Run `data-assets build --select patcher`.")
    known = sorted({*built, *(str(node.partition) for node in store.refs.all("raw"))})
    if partition is not None and partition not in known:
        raise UserError(f"there is no partition {partition!r}; {suggest(partition, known)}")
    return Patcher(store, manifest, partition, device)
