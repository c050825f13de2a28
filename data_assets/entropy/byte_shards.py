"""`byte_shards`: the kept documents' bytes, uncompressed."""

from typing import TYPE_CHECKING, Any

from data_assets.config.project import Config
from data_assets.engine.asset import Asset
from data_assets.engine.checks import Check
from data_assets.engine.context import Context, Output
from data_assets.engine.work import Task
from data_assets.store.manifests import Part
from data_assets.store.schema import KEYS, Column, Table
from data_assets.store.side_files import KEPT_ROLES

if TYPE_CHECKING:
    import pyarrow as pa


def _sizes(batch: "pa.RecordBatch") -> list[Any]:
    import pyarrow.compute as pc

    return [pc.binary_length(batch["text"])]


_TEXT_HASH = Column("text_hash", "fixed_size_binary[16]", "The text's XXH3-128.", in_view=False)
BYTE_SHARDS = Table("byte_shards", (*KEYS, _TEXT_HASH, Column("text", "string", "The document, uncompressed.")))
STATS = Table("byte_stats", (*KEYS, Column("bytes", "int32", "Its size.")), reads=("byte_shards",), compute=_sizes)


class ByteShards(Asset):
    kind = "byte_shards"
    description = "The kept documents' UTF-8 bytes, uncompressed for random access."
    upstream = ("selection",)
    tables = (BYTE_SHARDS, STATS)

    @classmethod
    def names(cls, config: Config) -> list[str]:
        return [""] if config.patches else []

    @classmethod
    def checks(cls, config: Config, name: str) -> list[Check]:
        sql = "SELECT id FROM kept FULL JOIN byte_stats USING (id) WHERE kept.bytes IS DISTINCT FROM byte_stats.bytes"
        return [Check("rows_add_up", "Each document that was kept is there at its full size, and no other is.", sql)]

    def build(self, context: Context) -> Output:
        return context.map_chunks(_unpack, KEPT_ROLES)


def _unpack(task: Task) -> list[Part]:
    from data_assets.store.tables import split_counts

    shard = task.kept(BYTE_SHARDS.names)
    return [
        Part({"byte_shards": task.write_arrow(shard)}, split_counts(shard["split"], bytes=_sizes(shard)[0].to_numpy()))
    ]
