"""The `entropy` and `patches` sections."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, FiniteFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from data_assets.config.section import Section, TrainOn

SHAPE_KEYS = {"dim", "layers", "heads", "window"}
SCHEDULE_KEYS = {"steps", "batch_size", "seq_len", "learning_rate"}
SCORING_KEYS = {"reset_at_newline", "precision"}
_SAMPLE_KEYS = {"train_on", "sample_mb", "seed"}
_CALIBRATION_KEYS = {"target_size", "per_partition", *_SAMPLE_KEYS}
_MODE_KEYS = {
    "entropy": {"threshold", "monotonicity", "threshold_add", *_CALIBRATION_KEYS},
    "static": {"size"},
    "bpe": {"tokenizer"},
}


class Entropy(Section):
    """The next-byte model. A transformer's shape and schedule default to those of its `size`."""

    first_defaults: ClassVar[dict[str, Any]] = {"model": "ngram", "seed": 0, "size": "small"}

    model: Literal["ngram", "transformer"] = "ngram"
    pretrained: str | None = None  # A Hub id or a folder.
    revision: str | None = None

    train_on: TrainOn | None = None
    sample_mb: FiniteFloat | None = Field(None, ge=0.01)
    seed: NonNegativeInt = 0

    size: Literal["tiny", "small", "blt"] = "small"
    dim: PositiveInt | None = None
    layers: PositiveInt | None = None
    heads: PositiveInt | None = None
    window: PositiveInt | None = Field(None, le=8192)

    steps: PositiveInt | None = None
    batch_size: PositiveInt | None = None
    seq_len: PositiveInt | None = Field(None, le=8192, multiple_of=128)
    learning_rate: PositiveFloat | None = None

    reset_at_newline: bool = False
    precision: Literal["auto", "float32", "fp8"] = "auto"

    store_entropies: bool = True  # Otherwise `patches` scores the text itself.

    @property
    def is_transformer(self) -> bool:
        return self.model == "transformer" or bool(self.pretrained)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        given, training = self.model_fields_set, {"size", *SHAPE_KEYS, *SCHEDULE_KEYS}
        if self.is_transformer and not self.store_entropies:
            raise ValueError("store_entropies: false needs model: ngram; a transformer is too slow to score again")
        if self.pretrained:
            if "model" in given and self.model == "ngram":
                raise ValueError("a pretrained model is a transformer, so it cannot go with model: ngram")
            if clash := sorted(given & (training | _SAMPLE_KEYS)):
                raise ValueError(f"{clash[0]} is for training, so it cannot go with pretrained")
        elif self.revision:
            raise ValueError("revision needs pretrained")
        elif self.model == "ngram" and (clash := sorted(given & (training | SCORING_KEYS))):
            raise ValueError(f"{clash[0]} needs model: transformer")
        return self


class Patches(Section):
    """The rule that cuts bytes into patches."""

    first_defaults: ClassVar[dict[str, Any]] = {
        "mode": "entropy",
        "target_size": 4.5,
        "seed": 0,
        "size": 4,
        **dict.fromkeys(["include_next_token", "monotonicity", "per_partition"], False),
    }

    mode: Literal["entropy", "space", "bpe", "static", "byte"] = "entropy"
    max_patch_length: PositiveInt | None = Field(None, lt=2**31)
    include_next_token: bool = False

    threshold: FiniteFloat | None = None  # In nats. Default: calibrated to `target_size`.
    monotonicity: bool = False
    threshold_add: FiniteFloat | None = None

    target_size: FiniteFloat = Field(4.5, ge=1)
    per_partition: bool = False
    train_on: TrainOn | None = None
    sample_mb: FiniteFloat | None = Field(None, ge=0.01)
    seed: NonNegativeInt = 0

    size: PositiveInt = Field(4, lt=2**31)
    tokenizer: str | None = None  # Default: the only one.

    @property
    def calibrated(self) -> bool:
        return self.mode == "entropy" and self.threshold is None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        # Defaults are let through, so that a config which spells out `target_size: 4.5` may still change its mode.
        given = self.chosen().keys()
        for mode, keys in _MODE_KEYS.items():
            if mode != self.mode and (clash := sorted(given & keys)):
                raise ValueError(f"{clash[0]} is for mode: {mode}, not {self.mode}")
        if self.threshold is not None and (clash := sorted(given & _CALIBRATION_KEYS)):
            raise ValueError(f"{clash[0]} is for calibrating a threshold, so it cannot go with threshold")
        if self.monotonicity and self.threshold_add is not None:
            raise ValueError("monotonicity and threshold_add are two different rules: choose one")
        if self.calibrated and "target_size" in given and self.target_size > (self.max_patch_length or 2**31):
            raise ValueError(f"target_size {self.target_size:g} cannot be reached: it is above max_patch_length")
        return self
