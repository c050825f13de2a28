"""The token files of nanotron and datatrove: `SPLIT/NNNNN.ds`. They are read in order, so partitions are mixed."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, groupby
from math import inf
from operator import itemgetter

import numpy as np
import yaml

from data_assets.errors import UserError
from data_assets.exports.destination import Destination
from data_assets.exports.job import ExportJob, Usage, copy_tokenizer, tokenizer_of
from data_assets.exports.mixture import describe_phases, mixed_tokens
from data_assets.exports.tokens import shuffled_tokens
from data_assets.mixtures.report import SPLIT
from data_assets.store.tables import Rows
from data_assets.tokenization.report import TokenizerReport

_FILE_BYTES = 1 << 30


def write_nanotron(job: ExportJob) -> Usage:
    destination, (tokenizer, steps) = job.destination, copy_tokenizer(job)
    if "|" in tokenizer or "\n" in tokenizer:
        raise UserError(f"nanotron's metadata cannot name {tokenizer}. Choose a path with no | or line break.")
    vocab_size = tokenizer_of(job).typed_report(TokenizerReport).vocab_size
    dtype = np.dtype("<u2" if vocab_size <= 2**16 else "<u4")
    documents: Counter[str] = Counter()
    for split in job.splits:
        if job.mixture and split == SPLIT:
            for phase, own in groupby(mixed_tokens(job, dtype), itemgetter(0)):
                documents[split] += _write_files(
                    destination, f"{split}/{phase:03}-", map(itemgetter(1), own), tokenizer
                )
            steps += [*describe_phases(job.mixture), "# Their files begin with those numbers. Keep them in order."]
        else:
            for prefix, blocks in shuffled_tokens(job, split, {f"{split}/": job.snapshot.manifests}, dtype):
                _write_files(destination, prefix, blocks, tokenizer)

    # nanotron reads metadata only from a disk, and wants the dataset, the model and the tokenizer to agree.
    dataset = {"tokenizer_name": tokenizer, "token_size_in_bytes": dtype.itemsize, "vocab_size": vocab_size}
    data = {"dataset": {"dataset_folder": destination.url("train"), **dataset}, "seed": job.seed}
    config: dict[str, object] = {"tokenizer": {"tokenizer_name_or_path": tokenizer}}
    config["model"] = {"model_config": {"vocab_size": vocab_size}}
    if "train" in job.splits:
        config["data_stages"] = [{"name": "train", "start_training_step": 1, "data": data}]
    if destination.url().startswith("s3://"):
        steps.append("# Set FORCE_UPDATE_CACHE_S3=1, or nanotron may keep an earlier export's list of files.")
    steps += [f"# The dataset_folder of {name} is {destination.url(name)}" for name in job.splits if name != "train"]
    lines = yaml.safe_dump(config, sort_keys=False, allow_unicode=True, width=inf).splitlines()
    return Usage(["# Merge into nanotron's config:", *steps, *lines], documents=dict(documents))


def _write_files(destination: Destination, prefix: str, blocks: Iterator[Rows], tokenizer: str) -> int:
    """Returns how many documents they hold."""
    documents = 0
    for number, first in enumerate(blocks):  # The inner loop takes the rest of the file's.
        name, tokens = f"{prefix}{number:05}.ds", 0
        with destination.open(f"{name}.index") as index, destination.open(name) as stream:
            for ids, offsets in chain([first], blocks):
                index.write((tokens + offsets[1:]).astype("<u8").tobytes())
                stream.write(ids.data.cast("B"))
                tokens, documents = tokens + len(ids), documents + len(offsets) - 1
                if tokens * ids.itemsize >= _FILE_BYTES:
                    break
        destination.write(f"{name}.metadata", f"{tokenizer}|{ids.itemsize}\n{tokens}\n{tokens:,} tokens".encode())
    return documents
