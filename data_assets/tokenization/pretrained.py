"""Copying a pretrained tokenizer into the store, in the form that `transformers` really runs, and out of it."""

import json
from pathlib import Path

from data_assets.errors import UserError

# The endings of the files in a model's folder that its tokenizer is made from.
TOKENIZER_ENDINGS = (".json", ".txt", ".model", ".tiktoken", ".jinja")
_SETTINGS_FILES = ("tokenizer_config.json", "config.json")
_PORTABLE_SETTINGS = {
    *(f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")),
    *("additional_special_tokens", "extra_special_tokens", "split_special_tokens", "clean_up_tokenization_spaces"),
    *("model_max_length", "model_input_names", "padding_side", "truncation_side", "chat_template"),
}


def import_tokenizer(name: str, revision: str | None, folder: Path) -> str | None:
    """Save the tokenizer of a folder or Hub id into `folder`. Returns the Hub commit, if there is one."""
    from transformers import AutoTokenizer

    from data_assets.sources.remote.models import resolve_commit

    commit = None if Path(name).is_dir() else resolve_commit(name, revision, "tokenizer", _SETTINGS_FILES)
    try:
        tokenizer = AutoTokenizer.from_pretrained(name, revision=commit, trust_remote_code=False)
    except (OSError, ValueError, ImportError) as error:
        raise UserError(
            f"cannot load a tokenizer from {name}. Has it a tokenizer.json? {' '.join(str(error).split())}"
        ) from None
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise UserError(f"{name} has no form that the `tokenizers` library runs (a tokenizer.json)")
    tokenizer.backend_tokenizer.no_truncation()
    tokenizer.backend_tokenizer.no_padding()
    tokenizer.save_pretrained(folder)
    return commit


def portable_config(folder: Path) -> bytes:
    """A `tokenizer_config.json` with which `transformers` 4 and 5 both run the folder's `tokenizer.json` as it is.

    Version 5 names classes that 4 lacks, or that want vocabulary files there, so this names the plain class.
    """
    saved = json.loads((folder / "tokenizer_config.json").read_bytes())
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": ["input_ids", "attention_mask"]}
    config |= {name: value for name, value in saved.items() if name in _PORTABLE_SETTINGS}
    if isinstance(config.get("extra_special_tokens"), list):  # In version 4 that is a dict.
        config["additional_special_tokens"] = config.pop("extra_special_tokens")
    pre_tokenizer = json.loads((folder / "tokenizer.json").read_bytes())["pre_tokenizer"] or {}
    if "add_prefix_space" in pre_tokenizer:  # Version 4 overwrites it with the config's.
        config["add_prefix_space"] = pre_tokenizer["add_prefix_space"]
    return json.dumps(config, indent=2).encode()
