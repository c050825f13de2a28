"""Copying a pretrained tokenizer into the store, in the form that `transformers` really runs."""

from pathlib import Path

from data_assets.errors import UserError

# The endings of the files in a model's folder that its tokenizer is made from.
TOKENIZER_ENDINGS = (".json", ".txt", ".model", ".tiktoken", ".jinja")


def import_tokenizer(name: str, revision: str | None, folder: Path) -> str | None:
    """Save the tokenizer of a folder or Hub id into `folder`. Returns the Hub commit, if there is one."""
    from transformers import AutoTokenizer

    commit = None if Path(name).is_dir() else _resolve_commit(name, revision)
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


def _resolve_commit(name: str, revision: str | None) -> str:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import RemoteEntryNotFoundError

    try:
        try:
            found = hf_hub_download(name, "tokenizer_config.json", revision=revision)
        except RemoteEntryNotFoundError:
            found = hf_hub_download(name, "config.json", revision=revision)
    except (OSError, ValueError) as error:
        raise UserError(
            f"{name} is neither a folder nor a tokenizer that the Hub will serve ({str(error).splitlines()[0]}). "
            f"Check the name{' and the revision' if revision else ''}; for a gated or private one, run `hf auth login`."
        ) from None
    return Path(found).parent.name  # The cache keeps each commit's files in a folder of that name.
