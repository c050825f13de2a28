"""Shuffling the documents of any number of shards in bounded memory.

Each shard is dealt into hands of every n-th row, so a hand has its share of short and long documents. The hands of all
shards are shuffled, and then the documents of each few hundred hands.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_assets.store import tables
from data_assets.store.taking import take_batch, take_rows

_HAND_BYTES = 256 << 10
_ROUND_BYTES = 64 << 20


@dataclass(frozen=True)
class Shard:
    paths: dict[str, Path]  # By column. The files have the same rows.
    size: int  # About how many bytes the split's rows hold.


def shuffled(shards: Sequence[Shard], split: str, seed: int) -> Iterator[pa.RecordBatch]:
    """Each document of the split once."""
    rng = np.random.default_rng(seed)
    hands = np.array([shard.size // _HAND_BYTES + 1 for shard in shards], np.int64)
    firsts = np.cumulative_sum(hands, include_initial=True)
    held: list[pa.RecordBatch] = []
    size = 0
    for drawn, hand in enumerate(rng.permutation(firsts[-1]), 1):
        number = int(np.searchsorted(firsts, hand, side="right")) - 1
        held.append(_read_hand(shards[number], split, hand - firsts[number], hands[number]))
        size += held[-1].nbytes
        if size >= _ROUND_BYTES or drawn == firsts[-1]:
            batch, held, size = pa.concat_batches(held), [], 0
            if len(batch := take_batch(batch, rng.permutation(len(batch)))):
                yield batch


def _read_hand(shard: Shard, split: str, first: int, step: int) -> pa.RecordBatch:
    files = {path: tables.map_arrow(path) for path in set(shard.paths.values())}
    splits = next(iter(files.values()))["split"]
    rows = pa.array(np.arange(first, len(splits), step))
    rows = rows.filter(pc.equal(splits.take(rows), split))
    return pa.record_batch({name: take_rows(files[path][name], rows) for name, path in shard.paths.items()})
