"""Copying a pretrained tokenizer into the store, in the form that `transformers` really runs."""

from pathlib import Path

from data_assets.errors import UserError

# The endings of the files in a model's folder that its tokenizer is made from.
TOKENIZER_ENDINGS = (".json", ".txt", ".model", ".tiktoken", ".jinja")
_SETTINGS_FILES = ("tokenizer_config.json", "config.json")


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
