"""One entry of the `mixtures` section."""

import re
from collections.abc import Collection
from decimal import Decimal
from typing import Annotated, Any

from pydantic import Field, PositiveInt, field_validator

from data_assets.config.section import Section
from data_assets.config.tokenizers import TokenizerName
from data_assets.errors import suggest

MixtureName = TokenizerName

_COUNT = re.compile(r"(\d{1,19}(?:\.\d{1,19})?(?:e\+?\d\d?)?) ?([kmbt]?)")
_SCALES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "t": 10**12}
_MOST_PHASES = 256  # A loader's state lists them, and must fit in what it shares with its workers.


class Phase(Section):
    tokens: int = Field(gt=0, le=10**18)
    weights: dict[str, Annotated[float, Field(ge=0, allow_inf_nan=False, strict=True)]]  # By partition or glob.
    seq_len: PositiveInt | None = None  # Default: the loader's.

    @field_validator("tokens", mode="before")
    @classmethod
    def _whole_count(cls, given: Any) -> int:
        match = _COUNT.fullmatch(re.sub(r"[,_](?=\d{3}(?!\d))", "", str(given).lower()))
        if not match or (count := Decimal(match[1]) * _SCALES[match[2]]) != int(count):
            raise ValueError(f"{given!r} is not a whole number of tokens, such as 250000, 500M, 9B or 1.5T")
        return int(count)

    @field_validator("weights")
    @classmethod
    def _one_is_positive(cls, given: dict[str, float]) -> dict[str, float]:
        if not any(given.values()):
            raise ValueError("at least one weight must be above 0")
        return given


class Mixture(Section):
    phases: tuple[Phase, ...] = Field(min_length=1, max_length=_MOST_PHASES)
    tokenizer: TokenizerName | None = None
    max_epochs: float = Field(4, gt=0, allow_inf_nan=False)

    @field_validator("phases", mode="before")
    @classmethod
    def _phases_are_listed(cls, given: Any) -> Any:
        if not isinstance(given, list | tuple):
            raise ValueError("must be a list, such as [{tokens: 1B, weights: {web: 3, code: 1}}]")
        return given

    def tokenizer_among(self, tokenizers: Collection[str]) -> str:
        """The one named, the only one, or else `bpe`."""
        name = self.tokenizer or (next(iter(tokenizers)) if len(tokenizers) == 1 else "bpe")
        if name not in tokenizers:
            raise ValueError(f"a mixture needs the tokenizer {name!r}, or one named; {suggest(name, list(tokenizers))}")
        return name
