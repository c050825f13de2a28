"""`entropy_model`: a next-byte model fitted on the data, or a pretrained one copied into the store."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from data_assets.config.entropy import SCORING_KEYS
from data_assets.config.project import Config
from data_assets.pipeline.context import Context
from data_assets.pipeline.sampling import Draw, plan_sample, read_columns
from data_assets.pipeline.stage import FittedStage, Output
from data_assets.pipeline.work import Task
from data_assets.store.layout import Store
from data_assets.store.manifests import Manifest, Part
from data_assets.store.objects import File

if TYPE_CHECKING:
    from data_assets.entropy.tokens import Column, Offsets, Text

_NGRAM_SAMPLE_MB = 32
_NGRAM_HELD_OUT_BYTES = 2_000_000
_LEAST_HELD_OUT_BYTES = 16_000  # For each partition.


class EntropyModel(FittedStage):
    asset = "entropy_model"

    def __init__(self, config: Config, store: Store) -> None:
        super().__init__(config, store)
        self._settings = config.entropy
        self.description = "A model of the next byte, fitted once on a sample of the train split."
        self.upstream, self.train_on = ("byte_shards",), self._settings.train_on

    def settings(self, partition: str | None) -> dict[str, Any]:
        chosen = self._settings.chosen(exclude=SCORING_KEYS)
        return chosen | ({"train_on": sorted(set(self.train_on))} if self.train_on else {})

    def build(self, context: Context) -> Output:
        settings = self._settings
        sample = _plan(context.training, settings.sample_mb or _NGRAM_SAMPLE_MB, _NGRAM_HELD_OUT_BYTES, settings.seed)
        part = context.fit(partial(_fit_ngram, sample), sum(draw.size for draw in sample.fitted), "core")
        return Output([part], part.report)


@dataclass(frozen=True)
class _Sample:
    fitted: list[Draw]
    held_out: list[Draw]
    reserved_from: float
    seed: int

    def read(self, store: Store) -> tuple["Column", float]:
        """The text to fit on, and where the reserved documents begin. Of a very few, none may be reserved."""
        from data_assets.entropy.tokens import join_columns

        if columns := read_columns(store, self.fitted, self.seed, (0, self.reserved_from)):
            return join_columns(columns.values()), self.reserved_from
        return join_columns(read_columns(store, self.fitted, self.seed).values()), 1


def _plan(training: Sequence[Manifest], sample_mb: float, held_out_bytes: int, seed: int) -> _Sample:
    fitted = plan_sample(training, int(sample_mb * 1e6), seed)
    total = sum(manifest.counts.get("bytes:train", 0) for manifest in training)
    held_out = plan_sample(training, held_out_bytes, seed, _LEAST_HELD_OUT_BYTES)
    # All that the fit can spare is reserved: the more documents a threshold is drawn from, the nearer it lands.
    return _Sample(fitted, held_out, min(max(3 * sample_mb * 1e6 / total, 0.25), 0.9), seed)


def _fit_ngram(sample: _Sample, task: Task) -> list[Part]:
    from data_assets.entropy.lookup import ORDER
    from data_assets.entropy.models import save_model
    from data_assets.entropy.ngram import fit_ngram

    column, reserved_from = sample.read(task.store)
    model = fit_ngram(*column)
    file = task.store.objects.write(".safetensors", partial(save_model, {"table": model.table()}, {"kind": "ngram"}))
    name = f"n-gram model with {ORDER} bytes of context"
    return [_describe(task, file, name, sample, column, reserved_from, model.bits_per_byte)]


def _describe(
    task: Task,
    file: File,
    name: str,
    sample: _Sample,
    column: "Column",
    reserved_from: float,
    bits_per_byte: Callable[["Text", "Offsets"], float],
) -> Part:
    held_out = read_columns(task.store, sample.held_out, sample.seed, (reserved_from, 1), pieces=True)
    bits = {partition: round(bits_per_byte(*texts), 4) for partition, texts in held_out.items()}
    if sizes := {key: sum(draw.size for draw in sample.fitted if draw.partition == key) for key in bits}:
        name += f", {sum(bits[key] * sizes[key] for key in bits) / sum(sizes.values()):.2f} bits per byte held out"
    report = {"summary": name, "bits_per_byte": bits, "reserved_from": reserved_from}
    return Part({"entropy_model": file}, {"documents": len(column[1]) - 1, "bytes": len(column[0])}, report)
