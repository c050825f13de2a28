"""What later stages and loaders need to know of a tokenizer, so that they need not load it."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import tokenizers

from data_assets.store import tables
from data_assets.tokenization.encoding import load_encoder

_EXCERPT_BYTES = 4096
_MEASURED_BYTES = 2_000_000


def describe_tokenizer(folder: Path) -> dict[str, Any]:
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    config = json.loads((folder / "tokenizer_config.json").read_bytes())

    def id_of(*roles: str) -> int | None:
        tokens = (config[role] for role in roles if config.get(role))
        return next((tokenizer.token_to_id(t if isinstance(t, str) else t["content"]) for t in tokens), None)

    vocab_size = max(tokenizer.get_vocab().values()) + 1
    return {
        "summary": f"{type(tokenizer.model).__name__} of {vocab_size:,} ids",
        "vocab_size": vocab_size,
        "bos_id": id_of("bos_token", "cls_token"),
        "eos_id": id_of("eos_token", "sep_token"),
        "pad_id": id_of("pad_token"),
        "unk_id": id_of("unk_token"),
    }


def excerpts(texts: pa.Array, sample_bytes: int) -> list[str]:
    """These texts' share of a few megabytes that are spread evenly over a sample."""
    data, offsets = tables.ragged(texts)
    data, step = data[offsets[0] : offsets[-1]], _EXCERPT_BYTES * max(1, sample_bytes // _MEASURED_BYTES)
    return [data[at : at + _EXCERPT_BYTES].tobytes().decode(errors="ignore") for at in range(0, len(data), step)]


def bytes_per_token(folder: Path, texts: Sequence[str]) -> float:
    return round(len("".join(texts).encode()) / max(1, len(load_encoder(folder).encode(texts)[0])), 3)
