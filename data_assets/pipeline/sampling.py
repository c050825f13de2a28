"""The seeded, bounded sample of the `train` split that tokenizers, models and thresholds are fitted on."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from data_assets.errors import UserError
from data_assets.store.hashing import digest
from data_assets.store.layout import Store
from data_assets.store.manifests import Manifest
from data_assets.store.objects import File

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa
    from numpy.typing import NDArray

    RowFilter = Callable[[NDArray[np.uint64]], NDArray[np.bool_]]

# Of a large partition only some chunks are opened: this many at least, holding this many times its share.
_LEAST_CHUNKS = 16
_OVERDRAW = 8


@dataclass(frozen=True)
class Draw:
    """How much text to take from one chunk."""

    partition: str
    files: dict[str, File]
    size: int


def plan_sample(manifests: Sequence[Manifest], budget: int, seed: int) -> list[Draw]:
    """Share `budget` bytes among the partitions of `selection` or `byte_shards`, in proportion to their sizes."""
    total = sum(manifest.counts.get("bytes:train", 0) for manifest in manifests)
    if not total:
        raise UserError("there is no text in the train split to fit on")
    draws = []
    for manifest in manifests:
        share = manifest.counts.get("bytes:train", 0) * min(budget, total) / total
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


def read_sample(
    store: Store, draws: Sequence[Draw], seed: int, among: "RowFilter | None" = None
) -> Iterator[tuple[str, "pa.Array"]]:
    """Each draw's partition and texts: whole documents, but for the one that would overrun the draw.

    `among` picks the eligible documents by a 64-bit hash of their text.
    """
    import numpy as np
    import pyarrow as pa
    import pyarrow.compute as pc

    from data_assets.store import tables

    for draw in draws:
        paths = {role: store.objects.path(file) for role, file in draw.files.items()}
        if "byte_shards" in paths:
            batch = tables.map_arrow(paths["byte_shards"])
        else:
            batch = tables.read_kept(paths["documents"], paths.get("omitted"), ["split", "text_hash", "text"])
        eligible = pc.equal(batch["split"], "train").to_numpy(zero_copy_only=False)
        if among:
            eligible &= among(tables.text_hashes(batch)[:, 0])
        order = np.random.default_rng(int(digest(seed, draw.files), 16)).permutation(np.flatnonzero(eligible))
        ends = np.cumsum(np.diff(tables.ragged(batch["text"])[1])[order])
        whole = int(np.searchsorted(ends, draw.size, side="right"))
        texts = batch["text"].take(np.sort(order[:whole]))
        if whole < len(order):
            room = draw.size - (int(ends[whole - 1]) if whole else 0)
            start = batch["text"][order[whole]].as_buffer()[:room].to_pybytes().decode(errors="ignore")
            texts = pa.concat_arrays([texts, pa.array([start])])
        yield draw.partition, texts
