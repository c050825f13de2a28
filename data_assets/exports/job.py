"""What a format's writer is given: the job, its tokenizer, and its documents shuffled in bounded memory.

Each shard is cut into slices of every n-th row, so a slice has its share of short and long documents. The slices of all
shards are shuffled, and then the documents in a buffer of a few hundred slices.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from data_assets.exports.destination import Destination
from data_assets.loading.phases import MixtureSnapshot
from data_assets.loading.snapshot import Snapshot, documents_in, input_of
from data_assets.mixtures.report import SPLIT
from data_assets.store import tables
from data_assets.store.hashing import digest
from data_assets.store.manifests import Manifest
from data_assets.store.tables import take_batch, take_rows
from data_assets.tokenization.pretrained import portable_config
from data_assets.tokenization.report import TokenizerReport

TOKENIZER_FOLDER = "tokenizer"
_SLICE_BYTES = 256 << 10
BUFFER_BYTES = 64 << 20


@dataclass(frozen=True)
class ExportJob:
    snapshot: Snapshot
    splits: Sequence[str]
    destination: Destination
    seed: int
    advance: Callable[[int], object]  # Told of the documents written.

    @property
    def mixture(self) -> MixtureSnapshot | None:
        """What the `train` split is made of, if it is a mixture."""
        return self.snapshot if isinstance(self.snapshot, MixtureSnapshot) and SPLIT in self.splits else None

    @property
    def fingerprint(self) -> str:
        """Changes with what is exported. Readers key their caches by path alone, so this must get into the key."""
        return digest(self.snapshot.name, self.splits, self.seed)[:12]


@dataclass(frozen=True)
class Usage:
    lines: list[str]  # How to read the export.
    record: dict[str, Any] = field(default_factory=dict)  # For `data_assets_export.json`.
    documents: dict[str, int] = field(default_factory=dict)  # By split, where it did not write each once.


def tokenizer_of(job: ExportJob) -> Manifest:
    return input_of(job.snapshot.store, job.snapshot.manifests[0], "tokenizer")


def copy_tokenizer(job: ExportJob) -> tuple[str, list[str]]:
    """Returns the path by which a trainer loads it, and what must be done first: it cannot load one from a URL."""
    manifest, destination = tokenizer_of(job), job.destination
    folder = job.snapshot.path(manifest.parts[0], "tokenizer")
    for file in sorted(path for path in folder.rglob("*") if path.is_file()):
        name = file.relative_to(folder).as_posix()
        data = portable_config(folder) if name == "tokenizer_config.json" else file.read_bytes()
        destination.write(f"{TOKENIZER_FOLDER}/{name}", data)
    if destination.folder:
        return destination.url(TOKENIZER_FOLDER), []
    local = f"./{TOKENIZER_FOLDER}-{manifest.id[:12]}"
    return local, [f"# First copy {destination.url(TOKENIZER_FOLDER)} to {local}, where the trainer starts."]


def shuffled_tokens(
    job: ExportJob, manifests: Sequence[Manifest], split: str, dtype: np.dtype[Any]
) -> Iterator[tuple[NDArray[Any], NDArray[np.int32]]]:
    """Ids, and the lengths of their documents."""
    eos_id = tokenizer_of(job).typed_report(TokenizerReport).eos_id
    shards = [
        Shard({"input_ids": job.snapshot.path(part, "shards")}, part.counts[f"tokens:{split}"] * dtype.itemsize)
        for manifest in manifests
        for part in manifest.parts
        if documents_in(part, split)
    ]
    for batch in shuffled(shards, split, job.seed):
        ids, offsets = tables.ragged(batch["input_ids"])
        ids, lengths = ids.astype(dtype, copy=False), np.diff(offsets)
        if eos_id is not None:
            open_ended = lengths == 0
            open_ended[~open_ended] = ids[offsets[1:][~open_ended] - 1] != eos_id
            ids, lengths = np.insert(ids, offsets[1:][open_ended], eos_id), lengths + open_ended
        yield ids, lengths
        job.advance(len(batch))


@dataclass(frozen=True)
class Shard:
    paths: dict[str, Path]  # By column. The files have the same rows.
    size: int  # About how many bytes the split's rows hold.


def shuffled(shards: Sequence[Shard], split: str, seed: int) -> Iterator[pa.RecordBatch]:
    """Each document of the split once."""
    rng = np.random.default_rng(seed)
    slices = np.array([shard.size // _SLICE_BYTES + 1 for shard in shards], np.int64)
    firsts = np.cumulative_sum(slices, include_initial=True)
    held: list[pa.RecordBatch] = []
    size = 0
    for drawn, index in enumerate(rng.permutation(firsts[-1]), 1):
        number = int(np.searchsorted(firsts, index, side="right")) - 1
        held.append(_read_slice(shards[number], split, index - firsts[number], slices[number]))
        size += held[-1].nbytes
        if size >= BUFFER_BYTES or drawn == firsts[-1]:
            batch, held, size = pa.concat_batches(held), [], 0
            if len(batch := take_batch(batch, rng.permutation(len(batch)))):
                yield batch


def _read_slice(shard: Shard, split: str, first: int, step: int) -> pa.RecordBatch:
    files = {path: tables.map_arrow(path) for path in set(shard.paths.values())}
    splits = next(iter(files.values()))["split"]
    rows = pa.array(np.arange(first, len(splits), step))
    rows = rows.filter(pc.equal(splits.take(rows), split))
    return pa.record_batch({name: take_rows(files[path][name], rows) for name, path in shard.paths.items()})
