"""Records for `examples`: one for each document, as BLT's preprocessing gives them."""

from dataclasses import asdict
from typing import Any

import numpy as np
from pydantic import ValidationError

from data_assets.config.entropy import Patches
from data_assets.config.section import explain_invalid
from data_assets.entropy.rules import PatchRule, patch_lengths
from data_assets.errors import UserError, suggest
from data_assets.loading.documents import FileSizes, byte_column
from data_assets.loading.patcher import stored_rule
from data_assets.loading.samples import Order, Samples
from data_assets.loading.shuffle import Pieces
from data_assets.loading.snapshot import Snapshot

_CUT = 64  # Documents are found this many at a time, which takes little longer than one.


class Records(Samples):
    batched = False

    def __init__(
        self, snapshot: Snapshot, order: Order, *, tokens: bool, patches: bool, overrides: dict[str, Any]
    ) -> None:
        documents = order.documents(snapshot, "byte_shards", order.split)
        counts = np.diff(documents.file_starts)
        super().__init__(documents, FileSizes(counts, lambda file: np.ones(counts[file], np.int32)), order)
        self.per_epoch, self._rows = len(documents), [stream.size for stream in self.streams]
        self._text, self._with_tokens = byte_column(documents), tokens
        self._ids = documents.column("byte_shards", "id")
        self._entropies = documents.column("entropies", "entropies") if snapshot.has("entropies") else None
        self._patches = documents.column("patches", "patch_lengths") if patches and not overrides else None
        self._rules = [_overridden(snapshot, index, overrides) for index in range(len(snapshot.manifests)) if overrides]
        self._cuts: dict[int, tuple[tuple[int, int], Pieces]] = {}  # Each stream's last, with its cycle and start.
        self._partition_ends = np.array([numbers.stop for numbers in documents.partitions.values()])

    def read(self, first: int, count: int, rows: int) -> dict[str, Any]:
        stream, cycle, row, _ = next(self.spans(first, 1, self._rows))
        start = row - row % _CUT
        if self._cuts.get(stream, [None])[0] != (cycle, start):
            self._cuts[stream] = (cycle, start), self.streams[stream].cut(cycle, start, start + _CUT)
        return self.record(self._cuts[stream][1].item(row - start, 0))

    def record(self, document: int) -> dict[str, Any]:
        text = self._text.stored(document)
        entropies = self._entropies.stored(document).copy() if self._entropies else None
        tokens = lengths = None
        if self._with_tokens:
            tokens = self._text.read(np.array([[document, 0, len(text) + 2]])).astype(np.int64)
        if self._patches:
            lengths = self._patches.stored(document)
        elif self._rules:
            rule = self._rules[self._partition_ends.searchsorted(document, "right")]
            lengths = patch_lengths(rule, text, np.array([0, len(text)]), entropies)[0]
        return {
            "sample_id": str(self._ids.stored(document).data, "utf-8"),
            "text": str(text.data, "utf-8"),
            "tokens": tokens,
            "mask": None if tokens is None else np.ones(len(tokens), np.bool_),
            "entropies": entropies,
            "patch_lengths": None if lengths is None else lengths.astype(np.int64),
        }


def _overridden(snapshot: Snapshot, index: int, overrides: dict[str, Any]) -> PatchRule:
    """The rule that one partition's patches were made with, if any were, but for the settings given."""
    settings = asdict(PatchRule())
    for name in overrides.keys() - settings:
        raise UserError(f"examples has no setting {name!r}; {suggest(name, list(settings))}")
    if snapshot.has("patches"):
        stored = stored_rule(snapshot.store, snapshot.of("patcher")[index], snapshot.manifests[index].partition)
        same_mode = overrides.get("mode", stored.mode) == stored.mode
        kept = settings if same_mode else ("max_patch_length", "include_next_token")
        settings |= {name: getattr(stored, name) for name in kept}
    try:
        rule = PatchRule(**Patches.model_validate(settings | overrides).model_dump(include=set(settings)))
    except ValidationError as error:
        raise UserError(explain_invalid(error)) from None
    if rule.mode == "bpe":
        raise UserError("patches of mode bpe cannot be cut on the fly. Set them in the config, and build.")
    if rule.mode == "entropy" and not snapshot.has("entropies"):
        raise UserError(f"mode entropy needs entropies, and {snapshot.asset} was made without them")
    if rule.mode == "entropy" and rule.threshold is None:
        raise UserError("no threshold has been calibrated, so give one as threshold=")
    return rule
