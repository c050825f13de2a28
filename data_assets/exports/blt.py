"""Text and entropies as Meta's BLT trainer reads them: a folder for each split, and in it a dataset for each partition.

A dataset is one chunk, because the trainer ignores chunks beyond its world size.
"""

from collections.abc import Iterator
from dataclasses import asdict

import msgspec
import numpy as np
import pyarrow as pa

from data_assets.errors import UserError
from data_assets.exports.job import ExportJob, Usage
from data_assets.exports.shuffle import shuffled
from data_assets.loading.patcher import stored_rule
from data_assets.loading.snapshot import documents_in, input_of
from data_assets.store.tables import Rows

_MODEL_NAME = "transformer_100m"  # The folder that the trainer looks in unless told otherwise.
_BATCH_ROWS = 1000
_SCHEMA = pa.schema(
    [
        pa.field("sample_id", pa.string(), nullable=False),
        pa.field("text", pa.string(), nullable=False),
        pa.field("entropies", pa.list_(pa.float16()), nullable=False),
    ]
)


class _Line(msgspec.Struct, gc=False):
    sample_id: str
    text: str


def write_blt(job: ExportJob) -> Usage:
    snapshot = job.snapshot
    if not snapshot.has("entropies"):
        raise UserError("blt needs entropies. Build with `patches: {mode: entropy}`, and leave `store_entropies` on.")
    patcher, rules = input_of(snapshot.store, snapshot.manifests[0], "patcher"), {}
    job.verified(patcher.parts[0].files["patcher"])
    for split in job.splits:
        shards = {
            str(text.partition): [
                dict.fromkeys(["id", "text"], part.files["byte_shards"]) | {"entropies": scored.files["entropies"]}
                for part, scored in zip(text.parts, entropies.parts, strict=True)
                if documents_in(part, split)
            ]
            for text, entropies in zip(snapshot.of("byte_shards"), snapshot.of("entropies"), strict=True)
        }
        for partition, blocks in shuffled(job, split, shards, _encode):
            _write_dataset(job, split, partition, blocks)
            rules[partition] = stored_rule(snapshot.store, patcher, partition)

    usage = [f"root_dir and preprocess_dir ({split}): {job.destination.url(split)}" for split in job.splits]
    usage += [f"sources: {', '.join(rules)}", "Set these, for the trainer's defaults suit only Meta's entropy model:"]
    thresholds = {partition: rule.threshold for partition, rule in rules.items()}
    rule = next(iter(rules.values()))
    common = rule.threshold if len(set(thresholds.values())) == 1 else None
    by_partition = [f"threshold ({partition}): {value}" for partition, value in thresholds.items()]
    usage += by_partition if common is None else [f"threshold: {common}"]
    settings = {name: asdict(rule)[name] for name in ("monotonicity", "threshold_add", "max_patch_length")}
    usage += [f"{name}: {value}" for name, value in settings.items() if value is not None and value is not False]
    return Usage(usage, {"threshold": common, "thresholds": thresholds, **settings})


def _encode(block: dict[str, Rows]) -> tuple[pa.RecordBatch, bytes]:
    """The documents for the Arrow file, and as JSON Lines."""

    def column(rows: Rows, kind: pa.DataType) -> pa.Array:
        count, offsets = len(rows.offsets) - 1, pa.py_buffer(rows.offsets.astype(np.int32))
        if kind == pa.string():
            return pa.Array.from_buffers(kind, count, [None, offsets, pa.py_buffer(rows.values)])
        values = pa.Array.from_buffers(kind.value_type, len(rows.values), [None, pa.py_buffer(rows.values)])
        return pa.Array.from_buffers(kind, count, [None, offsets], children=[values])

    ids, texts, entropies = map(column, block.values(), _SCHEMA.types)
    lines = msgspec.json.Encoder().encode_lines(map(_Line, ids.to_pylist(), texts.to_pylist()))
    return pa.record_batch([ids, texts, entropies], schema=_SCHEMA), lines


def _write_dataset(job: ExportJob, split: str, partition: str, blocks: Iterator[tuple[pa.RecordBatch, bytes]]) -> None:
    destination, chunk = job.destination, f"{partition}.chunk.00.jsonl"
    shard = f"{split}/{partition}/{_MODEL_NAME}/{chunk}.shard_00.arrow"
    with (
        destination.open(f"{split}/{partition}/{chunk}") as lines,
        destination.open(shard) as stream,
        pa.ipc.new_file(stream, _SCHEMA) as writer,
    ):
        for documents, encoded in blocks:
            for start in range(0, len(documents), _BATCH_ROWS):
                writer.write_batch(documents.slice(start, _BATCH_ROWS))
            lines.write(encoded)
    destination.write(f"{shard}.complete", b"")
