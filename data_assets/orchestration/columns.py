"""Each kind of asset's columns, and the upstream columns that they are made from."""

from typing import NamedTuple

import dagster as dg

from data_assets.pipeline.stage import Stage
from data_assets.store.snapshots import kind_of


class _Column(NamedTuple):
    type: str
    description: str
    made_from: str = ""  # Words of the form KIND.COLUMN. Those of kinds that the stage does not read are passed over.


def _keys(source: str) -> dict[str, _Column]:
    return {
        "split": _Column("string", "The split, such as train or validation.", f"{source}.split"),
        "id": _Column("string", "The document's id, for `data-assets show`.", f"{source}.id"),
    }


_COLUMNS = {
    "raw": {
        "path": _Column("string", "The file's path inside the source."),
        "size": _Column("int64", "Its size in bytes."),
        "hash": _Column("string", "The hash of its content."),
    },
    "chunks": {
        "split": _Column("string", "The split, such as train or validation.", "raw.path"),
        "id": _Column("string", "Made from the partition, the file and the row.", "raw.path"),
        "text": _Column("string", "The document, unaltered.", "raw.hash"),
        "meta": _Column("string", "The row's other fields, as JSON.", "raw.hash"),
        "source_file": _Column("string", "The file that it came from.", "raw.path"),
        "source_row": _Column("int64", "Its row in that file.", "raw.hash"),
        "bytes": _Column("int32", "The length of the text in UTF-8.", "raw.hash"),
    },
    "selection": _keys("chunks")
    | {
        "text": _Column("string", "A kept document (view `kept`).", "chunks.text"),
        "reason": _Column("string", "Why a document was dropped (view `dropped`).", "chunks.text chunks.meta"),
        "duplicate_of": _Column("string", "The copy that was kept instead (view `dropped`).", "chunks.id chunks.text"),
    },
    "tokenizer": {"vocabulary": _Column("tokenizer.json", "The tokens, their ids and merges.", "selection.text")},
    "shards": _keys("selection")
    | {
        "input_ids": _Column("list<uint>", "The document's token ids.", "selection.text tokenizer.vocabulary"),
        "length": _Column("int32", "How many there are.", "selection.text tokenizer.vocabulary"),
    },
    "structure": _keys("shards")
    | {
        "ast_types": _Column("list<uint8>", "A syntax label for each token.", "shards.input_ids selection.text"),
        "ast_depths": _Column("list<uint8>", "The nesting depth of each token.", "shards.input_ids selection.text"),
    },
    "byte_shards": _keys("selection") | {"text": _Column("string", "The document, uncompressed.", "selection.text")},
    "entropy_model": {"weights": _Column("safetensors", "The next-byte model.", "selection.text byte_shards.text")},
    "entropies": _keys("byte_shards")
    | {"entropies": _Column("list<float16>", "In nats, one for each token.", "byte_shards.text entropy_model.weights")},
    "patcher": {
        "rule": _Column("JSON", "The rule and its threshold.", "selection.text byte_shards.text entropy_model.weights")
    },
    "patches": _keys("byte_shards")
    | {
        "patch_lengths": _Column(
            "list<uint>",
            "The length of each patch, in byte tokens.",
            "byte_shards.text entropies.entropies patcher.rule tokenizer.vocabulary",
        )
    },
}


def asset_key(asset: str) -> dg.AssetKey:
    return dg.AssetKey(asset.split("/"))


def column_schema(asset: str) -> dg.TableSchema:
    columns = _COLUMNS.get(kind_of(asset), {})
    return dg.TableSchema([dg.TableColumn(name, column.type, column.description) for name, column in columns.items()])


def column_lineage(stage: Stage) -> dg.TableColumnLineage:
    upstream = {kind_of(asset): asset_key(asset) for asset in stage.upstream}
    lineage = {}
    for name, column in _COLUMNS.get(kind_of(stage.asset), {}).items():
        sources = (word.split(".") for word in column.made_from.split())
        lineage[name] = [dg.TableColumnDep(upstream[kind], source) for kind, source in sources if kind in upstream]
    return dg.TableColumnLineage(lineage)
