"""Documents as a model sees them: a tokenizer's ids, or byte tokens, with what opens and closes each."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from data_assets.entropy.tokens import BOS, BYTE_OFFSET, EOS, PAD
from data_assets.loading.documents import Column, Documents
from data_assets.loading.gathering import Frame
from data_assets.loading.snapshot import Snapshot, input_of


@dataclass(frozen=True)
class Tokens:
    documents: Documents
    column: Column
    lengths: NDArray[np.int32]
    pad_id: int


def byte_column(documents: Documents) -> Column:
    return Column(documents, "byte_shards", "text", Frame(BOS, BYTE_OFFSET, EOS))


def open_tokens(snapshot: Snapshot, split: str) -> Tokens:
    if not snapshot.has("shards"):
        documents = Documents(snapshot, "byte_shards", split)
        column = byte_column(documents)
        return Tokens(documents, column, column.lengths() + np.int32(2), PAD)

    report = input_of(snapshot.store, snapshot.of("shards")[0], "tokenizer").report
    eos_id, pad_id = report["eos_id"], report["pad_id"]
    documents = Documents(snapshot, "shards", split)
    column = Column(documents, "shards", "input_ids", Frame(tail=eos_id or 0))
    lengths = column.lengths()
    if eos_id is not None:
        _count_end_of_text(documents, column, lengths, eos_id)
    return Tokens(documents, column, lengths, (eos_id or 0) if pad_id is None else pad_id)


def _count_end_of_text(documents: Documents, column: Column, lengths: NDArray[np.int32], eos_id: int) -> None:
    """Lengthen the documents that do not end in one. Only a shard that holds both kinds is looked into."""
    for part, (numbers, mapped, rows) in zip(documents.parts("shards"), column.files(), strict=True):
        if part.counts["ended"] == 0:
            lengths[numbers] += 1
        elif part.counts["ended"] < part.counts["documents"]:
            lengths[numbers] += (lengths[numbers] == 0) | (mapped.values[mapped.offsets[rows + 1] - 1] != eos_id)
