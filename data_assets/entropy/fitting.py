"""What a worker does to make an entropy model, and the sample that it is fitted on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from data_assets.engine.fitting import EVERY_DOCUMENT, Draw, HashRange, plan_sample, read_sample
from data_assets.engine.work import Task
from data_assets.entropy.sizes import Schedule, Shape
from data_assets.store.durable import make_folder
from data_assets.store.hashing import digest
from data_assets.store.manifests import Manifest, Part

if TYPE_CHECKING:
    from data_assets.entropy.models import Weights
    from data_assets.entropy.tokens import Column, Offsets, Text

_HELD_OUT_BYTES = 2_000_000
_LEAST_HELD_OUT_BYTES = 16_000  # For each partition.


class ModelReport(msgspec.Struct, frozen=True, omit_defaults=True):
    summary: str
    bits_per_byte: dict[str, float | None]  # On held-out text, by partition.
    reserved_from: float
    loss_curve: list[list[float | None]] = []  # Pairs of a step and its loss.
    commit: str | None = None
    ngram_sample_mb: float = 32  # The default is that of the fits of format 1, which do not say.


@dataclass(frozen=True)
class ModelSample:
    fitted: list[Draw]
    held_out: list[Draw]
    reserved_from: float  # Where the hashes of the documents that are not fitted on begin.
    seed: int

    @property
    def size(self) -> int:
        return sum(draw.size for draw in self.fitted)

    def read(self, task: Task) -> tuple["Column", float]:
        """The text to fit on, and where the reserved documents begin. Of a very few, none may be reserved."""
        from data_assets.entropy.tokens import join_columns

        if columns := read_columns(task, self.fitted, self.seed, (0, self.reserved_from)):
            return join_columns(columns.values()), self.reserved_from
        return join_columns(read_columns(task, self.fitted, self.seed).values()), 1


def plan_model_sample(training: Sequence[Manifest], sample_mb: float, seed: int) -> ModelSample:
    budget = int(sample_mb * 1e6)
    fitted = plan_sample(training, budget, seed)
    held_out = plan_sample(training, min(_HELD_OUT_BYTES, budget // 16), seed, _LEAST_HELD_OUT_BYTES)
    total = sum(manifest.counts.get("bytes:train", 0) for manifest in training)
    # All that the fit can spare is reserved: the more documents a threshold is drawn from, the nearer it lands.
    return ModelSample(fitted, held_out, min(max(2 * budget / total, 0.25), 0.9), seed)


def fit_ngram(sample: ModelSample, sample_mb: float, task: Task) -> list[Part]:
    from data_assets.entropy import ngram
    from data_assets.entropy.lookup import ORDER
    from data_assets.entropy.models import save_model

    column, reserved_from = sample.read(task)
    model = ngram.fit_ngram(*column)
    file = task.write(".safetensors", partial(save_model, model.stored(), {"kind": "ngram"}))
    report = _report(task, f"n-gram model with {ORDER} bytes of context", sample, reserved_from, model.bits_per_byte)
    return [Part({"entropy_model": file}, _counts(column), report | {"ngram_sample_mb": sample_mb})]


def train_transformer(sample: ModelSample, shape: Shape, schedule: Schedule, task: Task) -> list[Part]:
    from data_assets.entropy.models import save_transformer
    from data_assets.entropy.runtime import choose_runtime
    from data_assets.entropy.scoring import TransformerScorer
    from data_assets.entropy.training import Trainer

    column, reserved_from = sample.read(task)
    # The key leaves out the data, and a run must not go on over other text than it began with.
    checkpoint = task.store.scratch / f"{task.key}.{digest(sample, shape, schedule)}.checkpoint"
    make_folder(checkpoint.parent)
    trainer = Trainer(column, shape, schedule, sample.seed, choose_runtime())
    weights = trainer.train(checkpoint, task.progress)
    file = task.write(".safetensors", partial(save_transformer, shape, weights))
    runtime, curve = trainer.runtime, trainer.curve
    del trainer  # Its gradients and optimizers hold GPU memory that evaluating may need.
    scorer = TransformerScorer(shape, weights, runtime)
    report = _report(task, f"transformer of {_parameters(weights)}", sample, reserved_from, scorer.bits_per_byte)
    checkpoint.unlink(missing_ok=True)
    return [Part({"entropy_model": file}, _counts(column), report | {"loss_curve": curve})]


def import_pretrained(source: Path | str, revision: str | None, task: Task) -> list[Part]:
    from data_assets.entropy.models import save_transformer
    from data_assets.entropy.pretrained import read_pretrained
    from data_assets.sources.remote.models import model_file, resolve_commit

    if isinstance(source, Path):
        commit, find = None, partial(_find_in_folder, source)
    else:
        commit = resolve_commit(source, revision, "entropy model", ("config.json", "params.json"))
        find = partial(model_file, source, commit)
    shape, weights = read_pretrained(str(source), find)
    file = task.write(".safetensors", partial(save_transformer, shape, weights))
    summary = f"pretrained transformer of {_parameters(weights)}"
    report = msgspec.to_builtins(ModelReport(summary, {}, 0, commit=commit))
    return [Part({"entropy_model": file}, report=report)]


def _find_in_folder(folder: Path, name: str) -> Path | None:
    return folder / name if (folder / name).is_file() else None


def _report(
    task: Task,
    name: str,
    sample: ModelSample,
    reserved_from: float,
    bits_per_byte: Callable[["Text", "Offsets"], float],
) -> dict[str, Any]:
    held_out = read_columns(task, sample.held_out, sample.seed, (reserved_from, 1), pieces=True)
    bits = {partition: round(bits_per_byte(*column), 4) for partition, column in held_out.items()}
    if sizes := {key: sum(draw.size for draw in sample.fitted if draw.partition == key) for key in bits}:
        name += f", {sum(bits[key] * sizes[key] for key in bits) / sum(sizes.values()):.2f} bits per byte held out"
    return dict(msgspec.to_builtins(ModelReport(name, dict(bits), reserved_from)))


def _counts(column: "Column") -> dict[str, int]:
    return {"documents": len(column[1]) - 1, "bytes": len(column[0])}


def _parameters(weights: "Weights") -> str:
    return f"{sum(weight.size for weight in weights.values()):,} parameters"


def read_columns(
    task: Task, draws: Sequence[Draw], seed: int, among: HashRange = EVERY_DOCUMENT, *, pieces: bool = False
) -> dict[str, "Column"]:
    """The sample as one column of bytes for each partition that gave any."""
    from data_assets.entropy.tokens import join_columns
    from data_assets.store import tables

    found: dict[str, list[Column]] = {}
    for partition, texts in read_sample(task, draws, seed, among, pieces=pieces):
        values, offsets = tables.ragged(texts)
        if offsets[-1] > offsets[0]:
            found.setdefault(partition, []).append((values, offsets))
    return {partition: join_columns(columns) for partition, columns in found.items()}
