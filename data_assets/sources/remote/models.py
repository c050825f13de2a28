"""The files of a model on the Hub, such as a tokenizer, through the Hub's own cache."""

from collections.abc import Sequence
from pathlib import Path

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import RemoteEntryNotFoundError

from data_assets.errors import UserError


def model_file(repository: str, revision: str | None, name: str) -> Path | None:
    try:
        return Path(hf_hub_download(repository, name, revision=revision))
    except RemoteEntryNotFoundError:
        return None
    except (OSError, ValueError) as error:
        raise UserError(
            f"{repository} is neither a folder nor a model that the Hub will serve ({str(error).splitlines()[0]}). "
            f"Check the name{' and the revision' if revision else ''}. For a gated or private one, accept its licence "
            "and run `hf auth login`."
        ) from None


def resolve_commit(repository: str, revision: str | None, holding: str, names: Sequence[str]) -> str:
    """The commit that `revision` stands for now. One of `names` must be among its files."""
    for name in names:
        if found := model_file(repository, revision, name):
            return found.parent.name  # The cache keeps each commit's files in a folder of that name.
    raise UserError(f"{repository} holds no {holding}: it has neither {' nor '.join(names)}")
