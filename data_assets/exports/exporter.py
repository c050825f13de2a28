"""Choosing what to export, and seeing it through."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from data_assets.errors import UserError
from data_assets.exports.blt import write_blt
from data_assets.exports.destination import Destination
from data_assets.exports.job import ExportJob
from data_assets.exports.megatron import write_megatron
from data_assets.exports.nanotron import write_nanotron
from data_assets.exports.parquet import write_parquet
from data_assets.exports.threads import Threads
from data_assets.loading.arguments import tokenizer_name
from data_assets.loading.freshness import Changes, outdated
from data_assets.loading.phases import open_mixture
from data_assets.loading.snapshot import Snapshot, documents_in, open_snapshot, require_split, splits_of
from data_assets.mixtures.report import SPLIT
from data_assets.store.layout import Store

_WRITERS = {"megatron": write_megatron, "nanotron": write_nanotron, "blt": write_blt, "parquet": write_parquet}


@dataclass(frozen=True)
class ExportResult:
    url: str
    size: int
    documents: dict[str, int]  # By split.
    left_out: list[str]  # The other splits.
    usage: list[str]


def export(
    store: Store,
    changes: Changes | None,
    format_name: str,
    location: str,
    *,
    tokenizer: str | None = None,
    mixture: str | None = None,
    partitions: Sequence[str] = (),
    splits: Sequence[str] = (),
    seed: int = 0,
    warn: Callable[[str], object] = lambda _: None,
    progress: Callable[[int, int], object] = lambda *_: None,  # Documents just written, and all to be written.
) -> ExportResult:
    if format_name == "blt" and tokenizer:
        raise UserError("blt holds bytes, so it takes no --tokenizer")
    mixed = None
    if mixture is not None:
        if format_name not in ("megatron", "nanotron"):
            raise UserError(f"--mixture is for megatron and nanotron, and not for {format_name}")
        if tokenizer or partitions:
            raise UserError("--tokenizer and --partition cannot go with --mixture, which names its own")
        mixed = open_mixture(store, mixture, seq_len=1)  # Trainers cut their own rows.
        snapshot: Snapshot = mixed
    else:
        asset = "patches" if format_name == "blt" else f"shards/{tokenizer_name(store, tokenizer)}"
        snapshot = open_snapshot(store, asset, partitions or None)
    if message := outdated(store, changes, [mixed.mixture] if mixed else snapshot.manifests, whole=not partitions):
        warn(message)

    held = splits_of(snapshot.manifests)
    # Token readers take all they find below a folder, so held-out splits are written only when asked for.
    splits = list(dict.fromkeys(splits or (held if format_name == "parquet" and held else ["train"])))
    for split in splits:
        require_split(snapshot, snapshot.asset.kind, split)
    documents = {split: sum(documents_in(manifest, split) for manifest in snapshot.manifests) for split in splits}

    destination = Destination(location)
    if destination.folder and destination.folder.resolve().is_relative_to(store.root.resolve()):
        raise UserError(f"{location} is inside the store. Name a folder outside it.")
    record: dict[str, Any] = {
        "format": format_name,
        "asset": snapshot.asset,
        "manifests": {manifest.partition: manifest.id for manifest in snapshot.manifests},
        "documents": documents,
        "seed": seed,
    }
    if mixed:
        record["mixture"] = {"name": mixture, "manifest": mixed.mixture.id}
    if mixed and format_name == "nanotron" and SPLIT in splits:  # An estimate, until the writer has counted them.
        epochs = {name: taken / mixed.available[name] for name, taken in mixed.taken().items()}
        documents[SPLIT] = round(sum(documents_in(m, SPLIT) * epochs.get(str(m.partition), 0) for m in mixed.manifests))
    with destination.publishing(record), closing(Threads()) as threads:
        total = sum(documents.values())
        job = ExportJob(snapshot, splits, destination, seed, threads, lambda count: progress(count, total))
        usage = _WRITERS[format_name](job)
        record |= usage.record
        documents |= usage.documents
    left_out = [split for split in held if split not in splits]
    return ExportResult(destination.url(), sum(destination.sizes.values()), documents, left_out, usage.lines)
