"""What fitted assets share: a seeded, bounded sample of the `train` split, or else a `pretrained:` folder."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from data_assets.engine.asset import Asset
from data_assets.engine.context import Output
from data_assets.engine.work import Task
from data_assets.errors import UserError
from data_assets.store.fingerprints import fingerprints, stamp
from data_assets.store.hashing import digest
from data_assets.store.manifests import Manifest
from data_assets.store.objects import File
from data_assets.store.refs import Node

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa
    from numpy.typing import NDArray

# Of a large partition only some chunks are opened: this many at least, holding this many times its share.
_LEAST_CHUNKS = 16
_OVERDRAW = 8

# Documents lie between 0 and 1 by the hash of their text. A model is fitted below a point; the rest are reserved.
HashRange = tuple[float, float]
EVERY_DOCUMENT = (0.0, 1.0)
_PIECE_BYTES = 8190  # With BOS and EOS, a transformer's segment.


@dataclass(frozen=True)
class Draw:
    """How much text to take from one chunk."""

    partition: str
    files: dict[str, File]
    size: int


def plan_sample(manifests: Sequence[Manifest], budget: int, seed: int, least: int = 0) -> list[Draw]:
    """Share `budget` bytes among the partitions, in proportion to their sizes.

    A partition whose share is under `least` bytes gets that many, if it has them.
    """
    total = sum(manifest.counts.get("bytes:train", 0) for manifest in manifests)
    if not total:
        raise UserError("there is no text in the train split to fit on")
    draws = []
    for manifest in manifests:
        available = manifest.counts.get("bytes:train", 0)
        share = min(max(available * budget / total, least), available)
        chunks = [(part.files, size) for part in manifest.parts if (size := part.counts.get("bytes:train"))]
        opened: list[tuple[dict[str, File], int]] = []
        held = 0
        for files, size in sorted(chunks, key=lambda chunk: digest(seed, chunk[0])):
            if len(opened) >= _LEAST_CHUNKS and held >= _OVERDRAW * share:
                break
            opened.append((files, size))
            held += size
        draws += [Draw(str(manifest.partition), files, round(share * size / held) + 1) for files, size in opened]
    return draws


def files_of(draws: Sequence[Draw]) -> list[File]:
    return [file for draw in draws for file in draw.files.values()]


def read_sample(
    task: Task, draws: Sequence[Draw], seed: int, among: HashRange = EVERY_DOCUMENT, *, pieces: bool = False
) -> Iterator[tuple[str, "pa.Array"]]:
    """Each draw's partition and texts: whole documents, but for the one that would overrun the draw.

    With `pieces`, long documents are drawn a piece at a time, as binary, so that no one of them sways an estimate.
    """
    import numpy as np
    import pyarrow as pa
    import pyarrow.compute as pc

    from data_assets.store import tables

    for draw in draws:
        if "documents" in draw.files:
            batch = tables.read_kept(draw.files, task.read, ["split", "text_hash", "text"])
        else:  # The same columns, unpacked.
            batch = tables.map_arrow(task.read(*draw.files.values()))
        # Both halves of the hash, so that this is independent of a split that is drawn from either.
        places = (np.bitwise_xor.reduce(tables.text_hashes(batch), axis=1) >> 11) / 2**53
        eligible = pc.equal(batch["split"], "train").to_numpy(zero_copy_only=False)
        eligible = eligible & (among[0] <= places) & (places < among[1])
        column = batch["text"]
        if pieces:
            column, rows = _cut(column)
            eligible = eligible[rows]
        order = np.random.default_rng(int(digest(seed, draw.files), 16)).permutation(np.flatnonzero(eligible))
        ends = np.cumsum(np.diff(tables.ragged(column)[1])[order])
        whole = int(np.searchsorted(ends, draw.size, side="right"))
        texts = column.take(np.sort(order[:whole]))
        if whole < len(order) and (room := draw.size - (int(ends[whole - 1]) if whole else 0)):
            start = column[order[whole]].as_buffer()[:room].to_pybytes().decode(errors="ignore")
            texts = pa.concat_arrays([texts, pa.array([start], column.type)])
        yield draw.partition, texts


def _cut(texts: "pa.Array") -> tuple["pa.Array", "NDArray[np.intp]"]:
    """The texts in pieces, with no copy, and the row that each is from."""
    import numpy as np
    import pyarrow as pa

    from data_assets.store import tables

    values, offsets = tables.ragged(texts)
    counts = np.maximum(-(-np.diff(offsets) // _PIECE_BYTES), 1)
    rows = np.repeat(np.arange(len(texts)), counts)
    starts = offsets[rows] + (np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]) * _PIECE_BYTES
    buffers = [None, pa.py_buffer(np.append(starts, offsets[-1]).astype(np.int32)), pa.py_buffer(values)]
    return pa.Array.from_buffers(pa.binary(), len(rows), buffers), rows


def pretrained_folder(asset: Asset, name: str | None, holding: str) -> Path | None:
    if not name:
        return None
    if (folder := asset.config.resolve(name)).is_dir():
        return folder
    # A folder that has gone must not turn into somebody's repository of the same name.
    built = asset.store.current(Node(asset.key))
    if folder.exists() or name.startswith((".", "/", "~")) or (built and built.report.get("folder") == name):
        raise UserError(f"pretrained: {folder} is not a folder. Name the folder that holds {holding}.")
    return None


def folder_content(asset: Asset, folder: Path, endings: Collection[str]) -> str:
    """The hash of the folder's files that have one of these endings."""
    files = {str(path): stamp(path.stat()) for path in folder.iterdir() if path.suffix in endings}
    return digest({Path(path).name: content for path, content in fingerprints(asset.store, asset.key, files).items()})


def from_folder(output: Output, name: str | None, folder: Path | None) -> Output:
    return replace(output, report=msgspec.to_builtins(output.report) | {"folder": name}) if folder else output
