"""What later assets and loaders need to know of a tokenizer, so that they need not load it."""

import msgspec


class TokenizerReport(msgspec.Struct, frozen=True, omit_defaults=True):
    summary: str
    vocab_size: int
    bos_id: int | None
    eos_id: int | None
    pad_id: int | None
    unk_id: int | None
    bytes_per_token: float | None = None  # On the sample that it was trained on.
    commit: str | None = None  # Of a repository on the Hub.
