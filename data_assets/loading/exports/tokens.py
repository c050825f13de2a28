"""What the exports of token ids share: the tokenizer, and shuffled documents that end in the end-of-text id."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from data_assets.loading.exports.request import Request
from data_assets.loading.exports.shuffle import Shard, shuffled
from data_assets.loading.snapshot import input_of
from data_assets.loading.splits import documents_in
from data_assets.store import tables
from data_assets.store.manifests import Manifest
from data_assets.tokenization.pretrained import portable_config

TOKENIZER_FOLDER = "tokenizer"


def tokenizer_of(request: Request) -> Manifest:
    return input_of(request.snapshot.store, request.snapshot.manifests[0], "tokenizer")


def copy_tokenizer(request: Request) -> tuple[str, list[str]]:
    """Returns the path by which a trainer loads it, and what must be done first: it cannot load one from a URL."""
    manifest, destination = tokenizer_of(request), request.destination
    folder = request.snapshot.path(manifest.parts[0], "tokenizer")
    for file in sorted(path for path in folder.rglob("*") if path.is_file()):
        name = file.relative_to(folder).as_posix()
        data = portable_config(folder) if name == "tokenizer_config.json" else file.read_bytes()
        destination.write(f"{TOKENIZER_FOLDER}/{name}", data)
    if destination.folder:
        return destination.url(TOKENIZER_FOLDER), []
    local = f"./{TOKENIZER_FOLDER}-{manifest.id[:12]}"
    return local, [f"# First copy {destination.url(TOKENIZER_FOLDER)} to {local}, where the trainer starts."]


def shuffled_tokens(
    request: Request, manifests: Sequence[Manifest], split: str, dtype: np.dtype[Any]
) -> Iterator[tuple[NDArray[Any], NDArray[np.int32]]]:
    """Ids, and the lengths of their documents."""
    eos_id = tokenizer_of(request).report["eos_id"]
    shards = [
        Shard({"input_ids": request.snapshot.path(part, "shards")}, part.counts[f"tokens:{split}"] * dtype.itemsize)
        for manifest in manifests
        for part in manifest.parts
        if documents_in(part, split)
    ]
    for batch in shuffled(shards, split, request.seed):
        ids, offsets = tables.ragged(batch["input_ids"])
        ids, lengths = ids.astype(dtype, copy=False), np.diff(offsets)
        if eos_id is not None:
            open_ended = lengths == 0
            open_ended[~open_ended] = ids[offsets[1:][~open_ended] - 1] != eos_id
            ids, lengths = np.insert(ids, offsets[1:][open_ended], eos_id), lengths + open_ended
        yield ids, lengths
        request.advance(len(batch))
