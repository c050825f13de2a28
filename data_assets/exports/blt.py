"""Text and entropies as Meta's BLT trainer reads them: a folder for each split, and in it a dataset for each partition.

A dataset is one chunk, because the trainer ignores chunks beyond its world size.
"""

from collections.abc import Iterator
from dataclasses import asdict

import msgspec
import pyarrow as pa

from data_assets.errors import UserError
from data_assets.exports.job import ExportJob, Shard, Usage, shuffled
from data_assets.loading.patcher import stored_rule
from data_assets.loading.snapshot import documents_in, input_of

_MODEL_NAME = "transformer_100m"  # The folder that the trainer looks in unless told otherwise.
_BATCH_ROWS = 1000
_SCHEMA = pa.schema(
    [
        pa.field("sample_id", pa.string(), nullable=False),
        pa.field("text", pa.string(), nullable=False),
        pa.field("entropies", pa.list_(pa.float16()), nullable=False),
    ]
)


def write_blt(job: ExportJob) -> Usage:
    snapshot = job.snapshot
    if not snapshot.has("entropies"):
        raise UserError("blt needs entropies. Build with `patches: {mode: entropy}`, and leave `store_entropies` on.")
    rules = {}
    for text, entropies in zip(snapshot.of("byte_shards"), snapshot.of("entropies"), strict=True):
        partition = str(text.partition)
        for split in (split for split in job.splits if documents_in(text, split)):
            shards = [
                Shard(
                    dict.fromkeys(["id", "text"], snapshot.path(part, "byte_shards"))
                    | {"entropies": snapshot.path(scored, "entropies")},
                    3 * part.counts[f"bytes:{split}"],
                )
                for part, scored in zip(text.parts, entropies.parts, strict=True)
                if documents_in(part, split)
            ]
            _write_dataset(job, split, partition, shuffled(shards, split, job.seed))
            patcher = input_of(snapshot.store, snapshot.manifests[0], "patcher")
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


def _write_dataset(job: ExportJob, split: str, partition: str, buffers: Iterator[pa.RecordBatch]) -> None:
    destination, chunk = job.destination, f"{partition}.chunk.00.jsonl"
    shard = f"{split}/{partition}/{_MODEL_NAME}/{chunk}.shard_00.arrow"
    with (
        destination.open(f"{split}/{partition}/{chunk}") as lines,
        destination.open(shard) as stream,
        pa.ipc.new_file(stream, _SCHEMA) as writer,
    ):
        for documents in buffers:
            for start in range(0, len(documents), _BATCH_ROWS):
                batch = pa.record_batch(documents.slice(start, _BATCH_ROWS).columns, schema=_SCHEMA)
                writer.write_batch(batch)
                lines.write(msgspec.json.Encoder().encode_lines(batch.select(["sample_id", "text"]).to_pylist()))
            job.advance(len(documents))
    destination.write(f"{shard}.complete", b"")
