"""`chunks`: the source's rows as Parquet."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from data_assets import plots
from data_assets.config.project import Config
from data_assets.engine.asset import Asset, Document, Rows, Section
from data_assets.engine.checks import Bounds, Check, bounded
from data_assets.engine.context import Context, Output
from data_assets.engine.work import Unit
from data_assets.sources.chunk_units import LargeFile, Reading, run_all, write_chunks
from data_assets.sources.file_groups import expected_bytes, group_files, range_bytes
from data_assets.sources.formats import (
    READER_REVISION,
    READER_VERSION,
    decoding_of,
    format_of,
    read_differently,
)
from data_assets.sources.listing import source_root
from data_assets.sources.partitions import source_name
from data_assets.sources.raw import Once, RawReport
from data_assets.sources.splits import TRAIN, VALIDATION, usual_splits
from data_assets.store.hashing import digest
from data_assets.store.layout import Store
from data_assets.store.manifests import Manifest, Part, SourceFile
from data_assets.store.refs import Node
from data_assets.store.schema import Column, Table
from data_assets.store.side_files import ANNOTATION, REWRITE, documents_query

_PARTITION = Column("partition", "string", "Its language or domain.", ("path",))
_ORIGIN = (
    Column("source_file", "string", "The file that it came from.", ("path",)),
    Column("source_row", "int64", "Its row in that file.", ("hash",)),
)
DOCUMENTS = Table(
    "documents",
    (
        _PARTITION,
        Column("split", "string", "The split, such as train or validation.", ("path",)),
        Column("id", "string", "Made from the partition, the file and the row.", ("path",)),
        Column("text", "string", "The document, unaltered.", ("hash",)),
        Column("meta", "string", "The row's other fields, as JSON.", ("hash",)),
        *_ORIGIN,
        Column("bytes", "int32", "The length of the text in UTF-8.", ("hash",)),
        Column("text_hash", "fixed_size_binary[16]", "The text's XXH3-128.", ("hash",)),
        Column("flaw", "string", "What looks wrong with the text: blank, binary, mis-decoded or NULL.", ("hash",)),
    ),
    ("documents", REWRITE, ANNOTATION),
    query=documents_query,
    extended_by=("selection", "steps"),
)
REJECTS = Table("rejects", (_PARTITION, *_ORIGIN, Column("reason", "string", "Why the row was refused.")))
_SHOWN_META = 1000


class Chunks(Asset):
    kind = "chunks"
    tables = (DOCUMENTS, REJECTS)
    headline = ("documents", "left_out", "rejects")
    description = "One row for each document, with its origin. Rows that were refused lie beside them, with the reason."
    upstream = ("raw",)
    version = READER_VERSION

    def __init__(self, config: Config, store: Store, name: str) -> None:
        super().__init__(config, store, name)
        self._by_field: Once[list[Part]] = Once()

    @classmethod
    def checks(cls, config: Config, name: str) -> list[Check]:
        least = 1 - config.checks.max_size_drift
        reading = "its text is {value:.3g} times that of the version before; {low:.2f} to {high:.2f} is expected"
        return [
            Check(
                "rows_add_up",
                "Every row that was read is a document or a reject.",
                "SELECT (SELECT count(*) FROM documents) + (SELECT count(*) FROM rejects) AS stored, $rows AS read "
                "WHERE stored <> read",
                "partition",
                per="rows",
            ),
            Check(
                "few_rejects",
                "Few rows were refused.",
                "SELECT source_file, source_row, reason FROM rejects",
                tolerance=config.checks.max_reject_rate,
                per="rows",
                blames_data=True,
                advice="Mend these rows, leave their files out with `exclude`, or raise checks.max_reject_rate.",
            ),
            bounded(
                "steady_size",
                "The partition has not suddenly grown or shrunk since its last version.",
                "SELECT source_file, count(*) || ' documents' AS documents, sum(bytes) || ' bytes' AS size "
                "FROM documents GROUP BY source_file",
                Bounds("bytes", "earlier_bytes", reading, least, 1 / least if least else None, historic=True),
                advice="If the change is intended, nothing needs doing. The limit is checks.max_size_drift.",
            ),
        ]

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
        if len(splits := raw.typed_report(RawReport).splits) > 1 and _validation_fraction(self.config, splits):
            return "its other splits no longer cancel `validation_fraction`"
        path = read_differently(raw.sources, decoding, built.parts, self.store.objects)
        return path and f"this release may read {path} differently"

    def build(self, context: Context) -> Output:
        name, raw = source_name(self.config, context.partition), context.inputs["raw"]
        read = partial(read_source, context, self.config, raw.sources, raw.typed_report(RawReport))
        if self.config.sources[name].partition_by_field:
            parts = self._by_field.get(digest(name, raw.data_version, raw.recipe), lambda: read(name))
        else:
            parts = read(context.partition)
        own = [part for part in parts if part.report["partition"] == context.partition]
        return Output(own, {"reader_revision": READER_REVISION})

    def details(self, manifest: Manifest) -> dict[str, Rows]:
        reasons = manifest.breakdown("left_out").items()
        return {"left out inside files": [{"left out inside files": why, "entries": count} for why, count in reasons]}

    def plots(self, manifest: Manifest) -> Iterator[tuple[str, plots.Plot]]:
        from data_assets.store.tables import read_parquet

        paths, note = plots.some_files(self.store, manifest, "documents")
        if sizes := [read_parquet(path, ["bytes"])["bytes"].combine_chunks() for path in paths]:
            yield "lengths", plots.lengths(f"Documents by length in bytes{note}", sizes)

    @classmethod
    def show(cls, store: Store, lineage: Mapping[str, Manifest], document: Document) -> Section:
        row, raw = document.columns, lineage["raw"]
        report, meta = raw.typed_report(RawReport), row["meta"]
        # The file, or the archive that holds it.
        hashes = (file.hash for file in raw.sources if f"{row['source_file']}/".startswith(f"{file.path}/"))
        fields = {
            "id": document.id,
            "partition": f"{row['partition']}, split {row['split']}",
            "source": report.location,
            "revision": report.revision,
            "file": f"{row['source_file']}, row {row['source_row']}",
            "file hash": next(hashes, ""),
            "size": f"{row['bytes']:,} bytes",
            "meta": f"{meta[:_SHOWN_META]}…" if document.limit and len(meta) > _SHOWN_META else meta,
        }
        return Section(list(fields.items()))


def read_source(context: Context, config: Config, files: Sequence[SourceFile], raw: RawReport, key: str) -> list[Part]:
    """The chunks of the partition `key` or, under `partition_by_field`, of all partitions of the source `key`."""
    source, receipts = config.sources[source_name(config, key)], context.store.receipts
    if raw.per_line:
        source = source.model_copy(update={"per_line": True})
    root = Path() if source.is_remote else source_root(config.resolve(str(source.path)))
    held_out = float(_validation_fraction(config, raw.splits))
    planned: list[Unit | LargeFile] = []
    unread_bytes = 0
    for group in group_files([file for file in files if file.take != 0]):
        decoding = decoding_of(source, archives=any(format_of(file.path).is_archive for file in group))
        reading, size = Reading(key, decoding, held_out, root), sum(map(expected_bytes, group))
        unit_key = digest("chunks", READER_VERSION, key, decoding, held_out, group)
        unrevised = earlier = receipts.get(unit_key)  # It stands, unless the revision would change it.
        if not earlier or read_differently(group, decoding, earlier.parts, context.store.objects):
            earlier = receipts.get(unit_key := digest(unit_key, READER_REVISION))
        # A large file that an earlier release read whole is read so until it changes, and so keeps its chunks.
        if not (earlier or unrevised) and len(group) == 1 and (step := range_bytes(group[0], decoding)):
            planned.append(LargeFile(digest(unit_key, "ranges", step), reading, group[0], step))
        else:
            planned.append(Unit(unit_key, partial(write_chunks, reading, group), size=size))
            unread_bytes += 0 if earlier else size
    return run_all(context, planned, unread_bytes)


def _validation_fraction(config: Config, splits: Sequence[str]) -> float:
    """None is drawn where there is a validation split already, under any of its names."""
    has_own = any(VALIDATION in usual_splits(split) for split in splits)
    return config.validation_fraction if TRAIN in splits and not has_own else 0
