"""What later stages and loaders need to know of a tokenizer, so that they need not load it."""

import json
from pathlib import Path
from typing import Any

import tokenizers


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
