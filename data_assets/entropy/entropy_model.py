"""`entropy_model`: a next-byte model fitted on the data, or a pretrained one copied into the store."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from data_assets import plots
from data_assets.config.entropy import SCHEDULE_KEYS, SCORING_KEYS, Entropy
from data_assets.config.project import Config
from data_assets.engine.asset import FittedAsset
from data_assets.engine.context import Context, Output
from data_assets.engine.fitting import files_of, folder_content, from_folder, pretrained_folder
from data_assets.entropy.fitting import ModelReport, fit_ngram, import_pretrained, plan_model_sample, train_transformer
from data_assets.entropy.sizes import SIZES, Schedule, Shape, ffn_width
from data_assets.store.layout import Store
from data_assets.store.manifests import LostManifestError, Manifest
from data_assets.store.refs import Node
from data_assets.store.schema import Column, Table

_NGRAM_SAMPLE_MB = 64
_MOST_PASSES = 4  # Over the sample, unless `steps` is set.
_HEAD_WIDTH = 64
_CURVE_POINTS = 200
_CHECKPOINT_ENDINGS = (".json", ".safetensors", ".pth")


class EntropyModel(FittedAsset):
    kind = "entropy_model"
    uses_numba = True
    tables = (Table(kind, (Column("weights", "safetensors", "The next-byte model.", ("text",)),), is_view=False),)

    def __init__(self, config: Config, store: Store, name: str) -> None:
        super().__init__(config, store, name)
        self._settings = config.entropy
        self._shape = _shape(self._settings)  # Now, so that a mistake in it stops the build before it starts.
        if self._settings.pretrained:
            self.description = "A pretrained model of the next byte, copied into the store so that it cannot change."
        else:
            self.description = "A model of the next byte, fitted once on a sample of the train split."
            self.upstream, self.train_on = ("byte_shards",), self._settings.train_on
            self.uses_gpu = self._settings.is_transformer

    @classmethod
    def names(cls, config: Config) -> list[str]:
        return [""] if config.patches and config.patches.mode == "entropy" else []

    def settings(self, partition: str | None) -> dict[str, Any]:
        if folder := self._folder():
            return {"content": folder_content(self, folder, _CHECKPOINT_ENDINGS)}
        # Spelling out what holds anyway must not refit. `steps` is no such key: setting it lifts the cap on passes.
        chosen, size = self._settings, SIZES[self._settings.size]
        implied: dict[str, Any] = {"sample_mb": size.sample_mb if chosen.is_transformer else self._unkeyed_mb()}
        implied |= asdict(size.schedule) | {"steps": None} | (asdict(size.shape) if self._shape == size.shape else {})
        implied["model"] = chosen.pretrained and chosen.model
        written = chosen.written(exclude={*SCORING_KEYS, "store_entropies"})
        return {name: value for name, value in written.items() if value != implied.get(name)}

    def _unkeyed_mb(self) -> float | None:
        """The `sample_mb` that an n-gram model's key leaves out: the default of the release that fitted it."""
        ref = self.store.refs.get(Node(self.key))
        for manifest_id in filter(None, [ref.latest, *sorted(ref.history, key=ref.history.__getitem__, reverse=True)]):
            with suppress(LostManifestError):
                fit = self.store.manifests.read(manifest_id)
                if not fit.recipe.settings.keys() & {"sample_mb", "model", "pretrained", "content"}:
                    return fit.typed_report(ModelReport).ngram_sample_mb
                if fit.recipe.settings.get("sample_mb", 0) == self._settings.sample_mb:
                    return None
        return _NGRAM_SAMPLE_MB

    def _folder(self) -> Path | None:
        return pretrained_folder(self, self._settings.pretrained, "the checkpoint")

    def build(self, context: Context) -> Output:
        chosen = self._settings
        if name := chosen.pretrained:
            folder = self._folder()
            return from_folder(context.fit(partial(import_pretrained, folder or name, chosen.revision)), name, folder)
        default_mb = SIZES[chosen.size].sample_mb if chosen.is_transformer else _NGRAM_SAMPLE_MB
        sample = plan_model_sample(context.partitions, chosen.sample_mb or default_mb, chosen.seed)
        reads = files_of([*sample.fitted, *sample.held_out])
        if not chosen.is_transformer:
            return context.fit(partial(fit_ngram, sample, chosen.sample_mb or default_mb), reads, sample.size, "core")
        schedule = _schedule(chosen, sample.size)
        work = partial(train_transformer, sample, self._shape, schedule)
        return context.fit(work, reads, schedule.steps * schedule.step_tokens, "gpu")

    def plots(self, manifest: Manifest) -> Iterator[tuple[str, plots.Plot]]:
        report = manifest.typed_report(ModelReport)
        if losses := [(step or 0, loss) for step, loss in report.loss_curve if loss is not None]:
            yield "loss curve", plots.curve("Training loss, bits per byte", losses[:: len(losses) // _CURVE_POINTS + 1])
        if scores := {key: {"": bits} for key, bits in report.bits_per_byte.items() if bits is not None}:
            yield "bits per byte", plots.by_partition("Bits per byte", scores)


def _shape(chosen: Entropy) -> Shape:
    given = chosen.model_dump(include={"layers", "heads", "window"}, exclude_none=True)
    if dim := chosen.dim:
        given = {"dim": dim, "ffn_dim": ffn_width(dim), "heads": max(dim // _HEAD_WIDTH, 1)} | given
    return replace(SIZES[chosen.size].shape, **given)


def _schedule(chosen: Entropy, sample_bytes: int) -> Schedule:
    schedule = replace(SIZES[chosen.size].schedule, **chosen.model_dump(include=SCHEDULE_KEYS, exclude_none=True))
    enough = math.ceil(_MOST_PASSES * sample_bytes / schedule.step_tokens)
    return replace(schedule, steps=chosen.steps or min(schedule.steps, enough))
