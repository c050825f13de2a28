"""The token files of nanotron and datatrove: `SPLIT/NNNNN.ds`. They are read in order, so partitions are mixed."""

from itertools import groupby

import numpy as np

from data_assets.errors import UserError
from data_assets.loading.exports.request import Request, Written
from data_assets.loading.exports.tokens import TOKENIZER_FOLDER, copy_tokenizer, shuffled_tokens, tokenizer_of

_ROUNDS_PER_FILE = 16  # About a gigabyte.


def write_nanotron(request: Request) -> Written:
    destination, stored = request.destination, copy_tokenizer(request)
    # Readers load the tokenizer by this name, which they cannot do from a URL.
    tokenizer = destination.url(TOKENIZER_FOLDER) if destination.folder else str(stored)
    if "|" in tokenizer or "\n" in tokenizer:
        raise UserError(f"nanotron's metadata cannot name {tokenizer}. Choose a path with no | or line break.")
    dtype = np.dtype("<u2" if tokenizer_of(request).report["vocab_size"] <= 2**16 else "<u4")
    for split in request.splits:
        rounds = enumerate(shuffled_tokens(request, request.snapshot.manifests, split, dtype))
        for number, group in groupby(rounds, lambda numbered: numbered[0] // _ROUNDS_PER_FILE):
            name, tokens = f"{split}/{number:05}.ds", 0
            with destination.open(f"{name}.index") as index, destination.open(name) as data:
                for _, (ids, lengths) in group:
                    index.write((tokens + np.cumsum(lengths, dtype="<u8")).tobytes())
                    data.write(ids.data.cast("B"))
                    tokens += len(ids)
            destination.write(f"{name}.metadata", f"{tokenizer}|{dtype.itemsize}\n{tokens}\n{tokens:,} tokens".encode())
    folders = [f"dataset_folder ({split}): {destination.url(split)}" for split in request.splits]
    return Written([*folders, f"tokenizer_name_or_path: {tokenizer}", f"token_size: {dtype.itemsize}"])
