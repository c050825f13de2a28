"""A mixture as its manifest has it. Loaders and exports need no config beside this."""

import msgspec

SPLIT = "train"


class PhaseReport(msgspec.Struct, frozen=True):
    tokens: int
    seq_len: int | None
    weights: dict[str, float]  # As the config has them, globs and all.
    shares: dict[str, int]  # By partition. Whole numbers, so that every machine finds the same order.


class MixtureReport(msgspec.Struct, frozen=True):
    tokenizer: str
    max_epochs: float
    available: dict[str, int]  # The tokens of each partition that a phase reads.
    phases: list[PhaseReport]
