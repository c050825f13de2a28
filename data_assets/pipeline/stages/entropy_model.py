"""`entropy_model`: a next-byte model fitted on the data, or a pretrained one copied into the store."""

import math
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from data_assets.config.entropy import SCHEDULE_KEYS, SCORING_KEYS, Entropy
from data_assets.config.project import Config
from data_assets.entropy.sizes import SIZES, Schedule, Shape, ffn_width
from data_assets.pipeline.context import Context
from data_assets.pipeline.entropy_fitting import fit_ngram, import_pretrained, plan_model_sample, train_transformer
from data_assets.pipeline.pretrained import folder_content, folder_report, pretrained_folder
from data_assets.pipeline.stage import FittedStage, Output
from data_assets.store.layout import Store

_NGRAM_SAMPLE_MB = 32
_MOST_PASSES = 4  # Over the sample, unless `steps` is set.
_HEAD_WIDTH = 64
_CHECKPOINT_ENDINGS = (".json", ".safetensors", ".pth")


class EntropyModel(FittedStage):
    asset = "entropy_model"

    def __init__(self, config: Config, store: Store) -> None:
        super().__init__(config, store)
        self._settings = config.entropy
        self._shape = _shape(self._settings)  # Now, so that a mistake in it stops the build before it starts.
        if self._settings.pretrained:
            self.description = "A pretrained model of the next byte, copied into the store so that it cannot change."
        else:
            self.description = "A model of the next byte, fitted once on a sample of the train split."
            self.upstream, self.train_on = ("byte_shards",), self._settings.train_on
            self.uses_gpu = self._settings.is_transformer

    def settings(self, partition: str | None) -> dict[str, Any]:
        if folder := self._folder():
            return {"content": folder_content(self.store, self.asset, folder, _CHECKPOINT_ENDINGS)}
        # Spelling out what holds anyway must not refit. `steps` is no such key: setting it lifts the cap on passes.
        chosen, size = self._settings, SIZES[self._settings.size]
        implied: dict[str, Any] = {"sample_mb": size.sample_mb if chosen.is_transformer else _NGRAM_SAMPLE_MB}
        implied |= asdict(size.schedule) | {"steps": None} | (asdict(size.shape) if self._shape == size.shape else {})
        implied["model"] = chosen.pretrained and chosen.model
        return {
            name: value for name, value in chosen.chosen(exclude=SCORING_KEYS).items() if value != implied.get(name)
        }

    def _folder(self) -> Path | None:
        return pretrained_folder(self, self._settings.pretrained, "the checkpoint")

    def build(self, context: Context) -> Output:
        chosen = self._settings
        if chosen.pretrained:
            part = context.fit(partial(import_pretrained, self._folder() or chosen.pretrained, chosen.revision))
        elif chosen.is_transformer:
            sample = plan_model_sample(context.training, chosen.sample_mb or SIZES[chosen.size].sample_mb, chosen.seed)
            schedule = _schedule(chosen, sample.size)
            work = partial(train_transformer, sample, self._shape, schedule)
            part = context.fit(work, schedule.steps * schedule.step_tokens, "gpu")
        else:
            sample = plan_model_sample(context.training, chosen.sample_mb or _NGRAM_SAMPLE_MB, chosen.seed)
            part = context.fit(partial(fit_ngram, sample), sample.size, "core")
        return Output([part], part.report | folder_report(chosen.pretrained, self._folder()))


def _shape(chosen: Entropy) -> Shape:
    given = chosen.model_dump(include={"layers", "heads", "window"}, exclude_none=True)
    if dim := chosen.dim:
        given = {"dim": dim, "ffn_dim": ffn_width(dim), "heads": max(dim // _HEAD_WIDTH, 1)} | given
    return replace(SIZES[chosen.size].shape, **given)


def _schedule(chosen: Entropy, sample_bytes: int) -> Schedule:
    schedule = replace(SIZES[chosen.size].schedule, **chosen.model_dump(include=SCHEDULE_KEYS, exclude_none=True))
    enough = math.ceil(_MOST_PASSES * sample_bytes / schedule.step_tokens)
    return replace(schedule, steps=chosen.steps or min(schedule.steps, enough))
