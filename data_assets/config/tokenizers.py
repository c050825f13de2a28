"""One entry of the `tokenizers` section."""

import re
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, PositiveFloat, PositiveInt, StringConstraints, model_validator

from data_assets.config.section import Section, TrainOn

TokenizerName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}$")]

SPECIAL_TOKENS = (
    *("<unk>", "<s>", "</s>", "<pad>", "<|begin_of_text|>", "<|end_of_text|>", "<|code|>", "<|nl|>"),
    *("<|py|>", "<|js|>", "<|java|>", "<|cpp|>", "<|go|>", "<|rust|>", "<|sql|>"),
    *("<|explain|>", "<|debug|>", "<|solve|>", "<|test|>", "<|exec|>", "<|trace|>"),
    *("<|ast|>", "<|scope_start|>", "<|scope_end|>", "<|thought|>", "<|answer|>"),
)
ROLE_TOKENS = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>"}
_TRAINING_KEYS = {"vocab_size", "min_frequency", "special_tokens", "train_on", "sample_mb", "seed", *ROLE_TOKENS}


class Tokenizer(Section):
    first_defaults: ClassVar[dict[str, Any]] = {
        "vocab_size": 32768,
        "min_frequency": 2,
        "sample_mb": 100,
        "seed": 0,
        "special_tokens": list(SPECIAL_TOKENS),
    }

    pretrained: str | None = None  # A Hub id or a folder.
    revision: str | None = None

    vocab_size: int = Field(32768, le=2**24)
    min_frequency: PositiveInt = 2
    special_tokens: tuple[Annotated[str, StringConstraints(min_length=2)], ...] = SPECIAL_TOKENS
    unk_token: str | None = None
    bos_token: str | None = None
    eos_token: str | None = None
    pad_token: str | None = None
    train_on: TrainOn | None = None
    sample_mb: PositiveFloat = 100
    seed: int = 0

    max_length: PositiveInt | None = None
    structure: bool = False

    @property
    def roles(self) -> dict[str, str]:
        """The special token that plays each role: the one named, or else the usual one if it is listed."""
        named = {role: getattr(self, role) or usual for role, usual in ROLE_TOKENS.items()}
        return {role: token for role, token in named.items() if token in self.special_tokens}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.pretrained:
            if clash := sorted(self.model_fields_set & _TRAINING_KEYS):
                raise ValueError(f"{clash[0]} is for training, so it cannot go with pretrained")
            return self
        if self.revision:
            raise ValueError("revision needs pretrained")
        if len(set(self.special_tokens)) < len(self.special_tokens):
            raise ValueError("special_tokens lists a token twice")
        if self.vocab_size < (least := 256 + len(self.special_tokens)):
            raise ValueError(f"vocab_size must be at least {least}: 256 bytes and the special tokens")
        for role in ROLE_TOKENS:
            if getattr(self, role) and role not in self.roles:
                raise ValueError(f"{role} must be one of special_tokens")
        if re.search(r"^\$|:", self.roles.get("bos_token", "")):
            raise ValueError("bos_token cannot start with $ or hold a colon: `tokenizers` reads those as a template")
        if "eos_token" not in self.roles:
            raise ValueError("special_tokens lacks </s>, so set eos_token to the one that ends a document")
        return self
