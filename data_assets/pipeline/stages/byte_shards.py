"""`byte_shards`: the kept documents' bytes, uncompressed."""

from data_assets.pipeline.context import Context
from data_assets.pipeline.stage import Output, Stage
from data_assets.pipeline.stages.selection import kept_files
from data_assets.pipeline.work import Task
from data_assets.store.manifests import Part


class ByteShards(Stage):
    asset = "byte_shards"
    description = "The kept documents' UTF-8 bytes, uncompressed for random access."
    upstream = ("selection",)

    def build(self, context: Context) -> Output:
        parts = context.inputs["selection"].parts
        return Output(context.run([context.unit(_unpack, kept_files(part), part.counts["bytes"]) for part in parts]))


def _unpack(task: Task) -> list[Part]:
    import numpy as np

    from data_assets.store import tables

    shard = task.kept(tables.BYTE_SHARDS.names)
    counts = tables.split_counts(shard["split"], bytes=np.diff(tables.ragged(shard["text"])[1]))
    return [Part({"byte_shards": task.write_arrow(shard)}, counts)]
