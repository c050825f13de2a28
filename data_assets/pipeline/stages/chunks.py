"""`chunks`: the source's rows as Parquet."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from data_assets.config.project import Config
from data_assets.pipeline.context import Context
from data_assets.pipeline.once import Once
from data_assets.pipeline.partitions import source_name
from data_assets.pipeline.stage import Output, Stage
from data_assets.pipeline.stages.raw import place_of
from data_assets.pipeline.work import Task, Unit
from data_assets.sources.decoding import READER_REVISION, READER_VERSION, Decoding, decoding_of, read_differently
from data_assets.sources.formats import format_of
from data_assets.sources.grouping import expected_bytes, group_files
from data_assets.sources.listing import source_root
from data_assets.sources.splits import TRAIN, VALIDATION, usual_splits
from data_assets.store.hashing import digest
from data_assets.store.layout import Store
from data_assets.store.manifests import Manifest, Part
from data_assets.store.origins import SourceFile
from data_assets.store.refs import Node


class Chunks(Stage):
    asset = "chunks"
    description = "One row for each document, with its origin. Rows that were refused lie beside them, with the reason."
    upstream = ("raw",)
    version = READER_VERSION

    def __init__(self, config: Config, store: Store) -> None:
        super().__init__(config, store)
        self._by_field: Once[list[Part]] = Once()

    def settings(self, partition: str | None) -> dict[str, Any]:
        """The source's own are in `raw`."""
        return {"validation_fraction": self.config.validation_fraction}

    def outside_change(self, partition: str | None, built: Manifest | None) -> str | None:
        if not built or built.report.get("reader_revision") == READER_REVISION:
            return None
        if built.recipe.inputs["raw"] != self.store.refs.get(Node("raw", partition)).latest:
            return None  # It is outdated already, and `gc` may have removed that manifest.
        decoding = decoding_of(self.config.sources[source_name(self.config, str(partition))])
        raw = self.store.manifests.read(built.recipe.inputs["raw"])
        if len(splits := raw.report["splits"]) > 1 and _validation_fraction(self.config, splits):
            return "its other splits no longer cancel `validation_fraction`"
        path = read_differently(raw.sources, decoding, built.parts, self.store.objects)
        return path and f"this release may read {path} differently"

    def build(self, context: Context) -> Output:
        name, raw = source_name(self.config, context.partition), context.inputs["raw"]
        read = partial(read_source, context, self.config, raw.sources, raw.report)
        if self.config.sources[name].partition_by_field:
            parts = self._by_field.get(digest(name, raw.data_version, raw.recipe), lambda: read(name))
        else:
            parts = read(context.partition)
        own = [part for part in parts if part.report["partition"] == context.partition]
        return Output(own, {"reader_revision": READER_REVISION})


def read_source(
    context: Context, config: Config, files: Sequence[SourceFile], raw: Mapping[str, Any], key: str
) -> list[Part]:
    """The chunks of the partition `key` or, under `partition_by_field`, of all partitions of the source `key`."""
    source = config.sources[source_name(config, key)]
    if raw.get("per_line"):  # As its Hub dataset says.
        source = source.model_copy(update={"per_line": True})
    root = Path() if source.is_remote else source_root(config.resolve(str(source.path)))
    files = [file for file in files if file.take != 0]
    held_out = _validation_fraction(config, raw["splits"])
    units = []
    for group in group_files(files):
        decoding = decoding_of(source, archives=any(format_of(file.path).is_archive for file in group))
        work = partial(write_chunks, key, decoding, held_out, root, group)
        unit_key = digest("chunks", READER_VERSION, key, decoding, float(held_out), group)
        earlier = context.store.receipts.get(unit_key)  # It stands, unless the revision would change it.
        if not earlier or read_differently(group, decoding, earlier.parts, context.store.objects):
            unit_key = digest(unit_key, READER_REVISION)
        units.append(Unit(unit_key, work, size=sum(map(expected_bytes, group))))
    return context.run(units)


def _validation_fraction(config: Config, splits: Sequence[str]) -> float:
    """None is drawn where there is a validation split already, under any of its names."""
    has_own = any(VALIDATION in usual_splits(split) for split in splits)
    return config.validation_fraction if TRAIN in splits and not has_own else 0


def write_chunks(
    key: str, decoding: Decoding, held_out: float, root: Path, files: Sequence[SourceFile], task: Task
) -> list[Part]:
    from data_assets.sources.batching import batches, with_starcoder_header_in_meta
    from data_assets.sources.chunking import Chunker
    from data_assets.sources.readers.files import FileReader
    from data_assets.sources.reading import read_files
    from data_assets.sources.routing import Router

    objects = task.store.objects
    reader, chunker = FileReader(decoding, task.store.scratch), Chunker(objects, held_out)
    router = Router(key, decoding.partition_by_field) if decoding.partition_by_field else None
    placed = [(file, place_of(file, root, objects)) for file in files]
    rows_read = 0
    for batch, count in batches(read_files(reader, placed, decoding.seed, task.progress)):
        rows_read += count
        if decoding.starcoder_header:
            batch = with_starcoder_header_in_meta(batch)
        for partition, rows in router.route(batch) if router else [(key, batch)]:
            chunker.add(partition, rows)
    if parts := chunker.finish():
        # The readers' count stands, so a row that went missing on the way fails `rows_add_up`.
        counts = parts[-1].counts
        counts["rows"] += rows_read - sum(part.counts["rows"] for part in parts)
        if reader.left_out:
            counts["left_out"] = reader.left_out.total()
            counts |= {f"left_out:{reason}": count for reason, count in reader.left_out.items()}
    elif rows_read:
        raise RuntimeError(f"{rows_read:,} rows were read from {files[0].path}, and none was written")
    return parts
