"""Megatron's indexed datasets: `SPLIT/PARTITION.bin` and `.idx`, with one sequence for each document."""

import shlex
import shutil
import struct
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from data_assets.exports.destination import Destination
from data_assets.exports.job import ExportJob, Usage, copy_tokenizer, tokenizer_of
from data_assets.exports.mixture import describe_phases
from data_assets.exports.tokens import shuffled_tokens
from data_assets.loading.snapshot import documents_in
from data_assets.store.tables import Rows
from data_assets.tokenization.report import TokenizerReport

_TYPE_CODES = {np.dtype("<u2"): 8, np.dtype("<i4"): 4}
_UINT16_BELOW = 65_500  # Where Megatron's own preprocessing changes type.
_NUMBERED_AT_ONCE = 1 << 20
_POSITIONS_IN_MEMORY = 32 << 20  # Bytes.
_READABLE_URLS = ("s3://", "msc://")


def write_megatron(job: ExportJob) -> Usage:
    tokenizer, steps = copy_tokenizer(job)
    dtype = np.dtype("<u2" if tokenizer_of(job).typed_report(TokenizerReport).vocab_size < _UINT16_BELOW else "<i4")
    root = job.destination.url()
    flags = [f"--tokenizer-type HuggingFaceTokenizer --tokenizer-model {shlex.quote(tokenizer)}"]
    if root.startswith(_READABLE_URLS):
        cache = f"./megatron-cache-{job.fingerprint}"
        steps.append(f"# All nodes must share {cache}.")
        flags.append(f"--no-mmap-bin-files --object-storage-cache-path {cache} --data-cache-path {cache}")
    elif not job.destination.folder:
        local = f"./export-{job.fingerprint}"
        steps.append(f"# Megatron cannot read such a URL, so copy {root} to {local} too.")
        root = local
    paths: dict[str, list[str]] = {}  # A flag that is given twice keeps only its last value.
    for split in job.splits:
        prefixes = {f"{split}/{m.partition}": m for m in job.snapshot.manifests if documents_in(m, split)}
        for prefix, blocks in shuffled_tokens(job, split, {name: [own] for name, own in prefixes.items()}, dtype):
            _write_pair(job.destination, prefix, blocks, documents_in(prefixes[prefix], split), dtype)
        role = "train" if split == "train" else "test" if "test" in split else "valid"
        paths.setdefault(role, []).extend(f"{root}/{prefix}" for prefix in prefixes)
    if job.mixture:
        paths["train"], *later = (_blend(shares, f"{root}/train") for shares in job.mixture.shares)
        steps += describe_phases(job.mixture)
        if later:
            steps.append("# Megatron takes one blend for each run. The flag below is that of phase 1.")
        steps += [f"# For phase {n}: --train-data-path {shlex.join(blend)}" for n, blend in enumerate(later, 2)]
    flags += [f"--{role}-data-path {shlex.join(own)}" for role, own in paths.items()]
    return Usage(["# Give Megatron:", *steps, *flags])


def _blend(shares: Mapping[str, int], folder: str) -> list[str]:
    """Each prefix after its weight."""
    total = sum(shares.values())
    return [word for name in sorted(shares) for word in (f"{shares[name] / total:.9g}", f"{folder}/{name}")]


def _write_pair(
    destination: Destination, prefix: str, blocks: Iterator[Rows], documents: int, dtype: np.dtype[Any]
) -> None:
    with destination.open(f"{prefix}.idx") as index, tempfile.SpooledTemporaryFile(_POSITIONS_IN_MEMORY) as positions:
        index.write(struct.pack("<9sQBQQ", b"MMIDIDX\0\0", 1, _TYPE_CODES[dtype], documents, documents + 1))
        with destination.open(f"{prefix}.bin") as data:
            for ids, offsets in blocks:
                positions.write((data.tell() + offsets[:-1] * dtype.itemsize).astype("<i8").tobytes())
                index.write(np.diff(offsets).astype("<i4").tobytes())
                data.write(ids.data.cast("B"))
        positions.seek(0)
        shutil.copyfileobj(positions, index)
        for start in range(0, documents + 1, _NUMBERED_AT_ONCE):
            index.write(np.arange(start, min(start + _NUMBERED_AT_ONCE, documents + 1), dtype="<i8").tobytes())
