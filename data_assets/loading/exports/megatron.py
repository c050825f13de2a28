"""Megatron's indexed datasets: `SPLIT/PARTITION.bin` and `.idx`, with one sequence for each document."""

import shlex
import shutil
import struct
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from data_assets.loading.exports.destination import Destination
from data_assets.loading.exports.request import Request, Written
from data_assets.loading.exports.tokens import TOKENIZER_FOLDER, copy_tokenizer, shuffled_tokens, tokenizer_of
from data_assets.loading.splits import documents_in

_TYPE_CODES = {np.dtype("<u2"): 8, np.dtype("<i4"): 4}
_UINT16_BELOW = 65_500  # Where Megatron's own preprocessing changes type.
_NUMBERED_AT_ONCE = 1 << 20


def write_megatron(request: Request) -> Written:
    copy_tokenizer(request)
    dtype = np.dtype("<u2" if tokenizer_of(request).report["vocab_size"] < _UINT16_BELOW else "<i4")
    url = request.destination.url
    usage = [f"--tokenizer-type HuggingFaceTokenizer --tokenizer-model {shlex.quote(url(TOKENIZER_FOLDER))}"]
    for split in request.splits:
        prefixes = {f"{split}/{m.partition}": m for m in request.snapshot.manifests if documents_in(m, split)}
        for prefix, manifest in prefixes.items():
            rounds = shuffled_tokens(request, [manifest], split, dtype)
            _write_pair(request.destination, prefix, rounds, documents_in(manifest, split), dtype)
        role = "train" if split == "train" else "test" if "test" in split else "valid"
        usage.append(f"--{role}-data-path {shlex.join(map(url, prefixes))}")
    return Written(["Give Megatron:", *usage])


def _write_pair(
    destination: Destination,
    prefix: str,
    rounds: Iterator[tuple[NDArray[Any], NDArray[np.int32]]],
    documents: int,
    dtype: np.dtype[Any],
) -> None:
    with destination.open(f"{prefix}.idx") as index, tempfile.TemporaryFile() as positions:
        index.write(struct.pack("<9sQBQQ", b"MMIDIDX\0\0", 1, _TYPE_CODES[dtype], documents, documents + 1))
        with destination.open(f"{prefix}.bin") as data:
            for ids, lengths in rounds:
                starts = np.cumulative_sum(lengths[:-1], dtype="<i8", include_initial=True)
                positions.write((data.tell() + starts * dtype.itemsize).tobytes())
                index.write(lengths.astype("<i4").tobytes())
                data.write(ids.data.cast("B"))
        positions.seek(0)
        shutil.copyfileobj(positions, index)
        for start in range(0, documents + 1, _NUMBERED_AT_ONCE):
            index.write(np.arange(start, min(start + _NUMBERED_AT_ONCE, documents + 1), dtype="<i8").tobytes())
