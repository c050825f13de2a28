"""What the formats of token ids share: shuffled documents, each ended with the end-of-text id."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc

from data_assets.exports.job import ExportJob, tokenizer_of
from data_assets.exports.shuffle import shuffled
from data_assets.loading.snapshot import documents_in
from data_assets.store.manifests import Manifest
from data_assets.store.tables import Rows
from data_assets.tokenization.report import TokenizerReport


def shuffled_tokens(
    job: ExportJob, split: str, groups: Mapping[str, Sequence[Manifest]], dtype: np.dtype[Any]
) -> Iterator[tuple[str, Iterator[Rows]]]:
    """The name of each group of partitions that has documents in the split, and their ids."""
    eos_id = tokenizer_of(job).typed_report(TokenizerReport).eos_id

    def encode(block: dict[str, Rows]) -> Rows:
        ids, offsets = block["input_ids"] if eos_id is None else _ended(block["input_ids"], eos_id)
        return Rows(ids.astype(dtype, copy=False), offsets)

    shards = {
        name: [{"input_ids": part.files["shards"]} for each in own for part in each.parts if documents_in(part, split)]
        for name, own in groups.items()
    }
    return shuffled(job, split, shards, encode)


def _ended(rows: Rows, eos_id: int) -> Rows:
    ids, offsets = rows
    is_open = np.diff(offsets) == 0
    is_open[~is_open] = ids[offsets[1:][~is_open] - 1] != eos_id
    if not is_open.any():
        return rows
    ends = np.cumulative_sum(is_open, dtype=np.int64, include_initial=True)
    endings = Rows(np.full(ends[-1], eos_id, ids.dtype), ends).as_binary()
    nothing = Rows(ids, np.zeros(2, np.int64)).as_binary()[0]
    return Rows.from_binary(pc.binary_join_element_wise(rows.as_binary(), endings, nothing), ids.dtype)
