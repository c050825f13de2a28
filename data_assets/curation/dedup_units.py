"""What a worker does for each of the units that `dedup.py` plans."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from data_assets.curation import candidates, clusters, signatures
from data_assets.curation.dedup import Signed
from data_assets.curation.tables import DROPPED
from data_assets.engine.work import Task
from data_assets.store.manifests import Part
from data_assets.store.objects import File
from data_assets.store.tables import map_arrow, one_batch, read_parquet, take_batch


def sign(near: tuple[int, float] | None, task: Task) -> list[Part]:
    rows = task.kept(["id", "split", "source_file", "source_row", "text_hash", *(["text"] if near else [])])
    columns = {name: rows[name] for name in ("id", "source_row", "text_hash")}
    columns |= {"train": pc.equal(rows["split"], "train"), "source_file": rows["source_file"].dictionary_encode()}
    if near:
        columns |= signatures.sign(rows["text"], rows["text_hash"], near[0], signatures.band_rows(near[1]))
    keys = len(rows) * (1 + (columns["bands"].type.list_size if near else 0))
    file = task.write_arrow(pa.record_batch({"identity": rows["text_hash"]} | columns))
    return [Part({"signatures": file}, {"documents": len(rows), "keys": keys})]


def scatter(block: Sequence[Signed], ranges: int, task: Task) -> list[Part]:
    def counted(chunk: Signed, ids: pa.Array) -> NDArray[np.int64]:
        def has(file: File) -> NDArray[np.bool_]:
            return np.asarray(pc.is_in(ids, read_parquet(task.read(file), ["id"])["id"]))

        counts = has(chunk.only) if chunk.only else np.ones(len(ids), bool)
        for file in chunk.without:
            counts &= ~has(file)
        return np.flatnonzero(counts)

    chunks = ((batch, counted(chunk, batch["id"]), first) for chunk, batch, first in _mapped(block, task))
    found = enumerate(candidates.scatter(chunks, ranges))
    return [Part({str(index): task.write_arrow(pa.record_batch({"entry": entries})) for index, entries in found})]


def _mapped(block: Sequence[Signed], task: Task) -> Iterator[tuple[Signed, pa.RecordBatch, int]]:
    first = 0
    for chunk in block:
        yield chunk, map_arrow(task.read(chunk.signatures)), first
        first += chunk.documents


def match(entries: Sequence[File], starts: Sequence[int], task: Task) -> list[Part]:
    links = candidates.match(list(zip(map(task.read, entries), starts, strict=False)))
    if not len(links):
        return [Part(counts={"links": 0})]
    return [Part({"links": task.write_arrow(pa.record_batch({"link": links}))})]


def connect(links: Sequence[File], starts: Sequence[int], task: Task) -> list[Part]:
    return [
        Part({"linked": task.write_arrow(rows)}, {"documents": len(rows)}) if len(rows) else Part()
        for rows in candidates.components(map(task.read, links), starts, task.store.scratch)
    ]


def gather(
    block: Sequence[Signed], order: Sequence[tuple[int, int, int]], linked: File, groups: int, task: Task
) -> list[Part]:
    rows, components = (column.to_numpy() for column in map_arrow(task.read(linked)).columns)
    pieces = []
    for (chunk, batch, first), (index, tier, rank) in zip(_mapped(block, task), order, strict=True):
        own = rows[slice(*np.searchsorted(rows, [first, first + len(batch)]))] - first
        taken = take_batch(batch, own)
        added = {"chunk": index, "tier": tier, "rank": rank, "partition": chunk.partition}
        columns = dict(zip(taken.schema.names, taken.columns, strict=True))
        columns |= {name: pa.repeat(value, len(own)) for name, value in added.items()}
        pieces.append(pa.record_batch(columns | {"row": own, "source_file": columns["source_file"].cast(pa.string())}))
    members = one_batch(pa.Table.from_batches(pieces))
    places = (components * 0x9E3779B1 >> 16) % groups  # Not the position alone, which may repeat with a period.
    files = {
        str(group): task.write_arrow(take_batch(members, np.flatnonzero(places == group)))
        for group in np.unique(places)
    }
    return [Part(files)]


def compare(members: Sequence[File], threshold: float, task: Task) -> list[Part]:
    losers = clusters.losers(list(map(task.read, members)), threshold, task.store.scratch)
    return [Part({"losers": task.write_parquet(losers)} if len(losers) else {}, {"documents": len(losers)})]


def collect(losers: Sequence[File], task: Task) -> list[Part]:
    """A part for each chunk that drops any, and a last one with the overlap."""
    parts = []
    totals: dict[tuple[str, str], list[int]] = defaultdict(lambda: [0, 0, 0])
    for index, rows in clusters.by_chunk(task.store, list(map(task.read, losers))):
        dropped = rows.append_column("step", pa.repeat("selection", len(rows))).select(DROPPED.names)
        parts.append(Part({"duplicates": task.write_parquet(dropped.cast(DROPPED.schema))}, report={"chunk": index}))
        partition, kept_in, texts = rows["partition"][0].as_py(), rows["kept_in"].chunk(0), rows["text"].to_numpy()
        exact, encoded = np.asarray(pc.equal(rows["reason"], "duplicate")), kept_in.dictionary_encode()
        for number, name in enumerate(encoded.dictionary.to_pylist()):
            own, total = encoded.indices.to_numpy() == number, totals[partition, name]
            total[0] += int((own & exact).sum())
            total[1] += int((own & ~exact).sum())
            total[2] = (total[2] + int(texts[own].sum())) % 2**64
    overlap = [
        {"partition": own, "kept_in": other, "duplicates": exact, "near_duplicates": near, "texts": f"{texts:x}"}
        for (own, other), (exact, near, texts) in sorted(totals.items())
    ]
    return [*parts, Part(report={"overlap": overlap})]
