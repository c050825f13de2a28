"""`chunks`: the source's rows as Parquet."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from data_assets.config.sources import Source
from data_assets.errors import PassingError
from data_assets.pipeline.context import Context
from data_assets.pipeline.partitions import source_of
from data_assets.pipeline.stage import Output, Stage
from data_assets.pipeline.work import Task, Unit
from data_assets.sources.grouping import expected_bytes, group_files
from data_assets.sources.listing import source_root
from data_assets.store.fingerprints import stamp
from data_assets.store.hashing import hash_file
from data_assets.store.manifests import Part
from data_assets.store.origins import SourceFile


class Chunks(Stage):
    asset = "chunks"
    description = "One row for each document, with its origin. Rows that were refused lie beside them, with the reason."
    upstream = ("raw",)

    def settings(self, partition: str | None) -> dict[str, Any]:
        source = source_of(self.config, str(partition))
        return {"text_field": source.text_field, "whole_files": bool(source.files)}

    def build(self, context: Context) -> Output:
        source = source_of(self.config, context.partition)
        root = source_root(self.config.resolve(source.path))
        units = [
            Unit(
                context.key(context.partition, files),
                partial(_read_files, context.partition, source, root, files),
                size=sum(map(expected_bytes, files)),
            )
            for files in group_files(context.inputs["raw"].sources)
        ]
        return Output(context.run(units))


def _read_files(partition: str, source: Source, root: Path, files: Sequence[SourceFile], task: Task) -> list[Part]:
    from data_assets.sources.chunking import write_chunks
    from data_assets.sources.readers import Row, read_rows

    def rows() -> Iterator[tuple[str, Row]]:
        for file in files:
            path = root / file.path
            before = stamp(path.stat())
            for row in read_rows(path, source):
                yield file.path, row
            if hash_file(path) != file.hash or stamp(path.stat()) != before:
                raise PassingError(f"{file.path} changed while it was being read. Build again once it is complete.")

    return list(write_chunks(task.store.objects, partition, rows()))
