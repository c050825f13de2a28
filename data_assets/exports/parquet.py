"""Parquet that `load_dataset` reads: `SPLIT/PARTITION/NNNNN.parquet` in the sources' order, and a dataset card."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import yaml

from data_assets.curation.builtin.pii import redact_values
from data_assets.errors import UserError
from data_assets.exports.job import TOKENIZER_FOLDER, ExportJob, Usage, copy_tokenizer, tokenizer_of
from data_assets.exports.provenance import provenance
from data_assets.loading.snapshot import documents_in
from data_assets.store import tables
from data_assets.store.manifests import Manifest, Part
from data_assets.store.side_files import ANNOTATION, annotations
from data_assets.store.tables import take_rows

_COLUMNS = ["id", "partition", "split", "text", "meta"]
_CHUNKS_AHEAD = 16  # So that a slow one holds up no thread. Only those being written take memory.
_ROW_GROUP_BYTES = 8_000_000


def write_parquet(job: ExportJob) -> Usage:
    (snapshot := job.snapshot).store.require_pushed("selection")
    copy_tokenizer(job)
    chunks = [
        (f"{shards.partition}/{number:05}.parquet", chunk, shard, redacts)
        for selection, shards in zip(snapshot.of("selection"), snapshot.manifests, strict=True)
        for redacts in [_redacts(job, selection)]
        for number, (chunk, shard) in enumerate(zip(selection.parts, shards.parts, strict=True))
    ]
    added = _annotations(job)
    for written in job.threads.map(lambda entry: _write_chunk(job, added, *entry), chunks, _CHUNKS_AHEAD):
        job.advance(written)
    job.destination.write("README.md", _card(job, added).encode())
    if not job.destination.folder:
        files = {_split_name(split): job.destination.url(f"{split}/*/*.parquet") for split in job.splits}
        return Usage([f'datasets.load_dataset("parquet", data_files={files!r})'])
    return Usage([f"datasets.load_dataset({job.destination.url()!r})"])


def _annotations(job: ExportJob) -> pa.Schema:
    """Every file gets every annotation, with one type, since `datasets` takes the columns from the first file."""
    firsts = (
        next((part for part in manifest.parts if part.documents), Part()) for manifest in job.snapshot.of("selection")
    )
    paths = [job.snapshot.path(part, ANNOTATION + name) for part in firsts for name in annotations(part.files)]
    try:
        return pa.unify_schemas([pa.schema([]), *map(pq.read_schema, paths)], promote_options="permissive")
    except pa.ArrowException as error:
        raise UserError(f"an annotation has different types in two partitions. Export them apart. {error}") from None


def _redacts(job: ExportJob, selection: Manifest) -> bool:
    lineage = job.snapshot.store.manifests.lineage(selection).values()
    return any(manifest.recipe.settings.get("map") == "redact_pii" for manifest in lineage)


def _write_chunk(job: ExportJob, added: pa.Schema, name: str, chunk: Part, shard: Part, redacts: bool) -> int:
    if not (splits := [split for split in job.splits if documents_in(shard, split)]):
        return 0
    documents = tables.read_kept(chunk.files, job.verified, _COLUMNS + annotations(chunk.files))
    for column in annotations(chunk.files) if redacts else ():  # One may quote the text as it was before.
        documents = documents.set_column(documents.column_names.index(column), column, redact_values(documents[column]))
    if added:
        schema = pa.schema([*documents.select(_COLUMNS).schema, *added])
        both = pa.concat_tables([schema.empty_table(), pa.table(documents)], promote_options="permissive")
        documents = tables.one_batch(both)
    tokens = tables.map_arrow(job.verified(shard.files["shards"]))
    ids = take_rows(tokens["input_ids"], np.argsort(tokens["row"].to_numpy())).cast(pa.list_(pa.int32()))
    documents = documents.append_column("input_ids", ids)
    for split in splits:
        whole = documents_in(shard, split) == len(documents)
        rows = pa.table(documents if whole else documents.filter(pc.equal(documents["split"], split)))
        with job.destination.open(f"{split}/{name}") as stream:
            group = max(1, len(rows) * _ROW_GROUP_BYTES // max(rows.nbytes, _ROW_GROUP_BYTES))
            pq.write_table(rows, stream, group, use_dictionary=False, **tables.PARQUET_OPTIONS)
    return sum(documents_in(shard, split) for split in splits)


def _split_name(split: str) -> str:
    """`datasets` allows no hyphen in one."""
    return re.sub(r"\W", "_", split)


def _card(job: ExportJob, added: pa.Schema) -> str:
    manifests, tokenizer = job.snapshot.manifests, tokenizer_of(job)

    def config(name: str, folder: str, splits: list[str]) -> dict[str, Any]:
        files = [{"split": _split_name(split), "path": f"{split}/{folder}/*.parquet"} for split in splits]
        # `datasets` keys its cache by these settings and the folder's name, and not by the files.
        return {"config_name": name, "description": f"Export {job.fingerprint}", "data_files": files}

    configs = [config("default", "*", list(job.splits))]
    rows = []
    for manifest in manifests:
        splits = [split for split in job.splits if documents_in(manifest, split)]
        if splits and manifest.partition != "default":
            configs.append(config(str(manifest.partition), str(manifest.partition), splits))
        rows += [
            f"| `{manifest.partition}` | `{split}` | {documents_in(manifest, split):,} "
            f"| {manifest.counts[f'tokens:{split}']:,} |"
            for split in splits
        ]
    return "\n".join(
        [
            f"---\n{yaml.safe_dump({'configs': configs}, sort_keys=False)}---\n",
            "# Dataset card\n",
            "Exported by `data-assets`. The default configuration holds every partition, and each has one of its own.",
            "The text is under the licences of its sources.\n",
            "| Partition | Split | Documents | Tokens |\n|---|---|---:|---:|",
            *rows,
            "\n| Column | Holds |\n|---|---|",
            "| `id`, `partition`, `split` | the document's id, and where it belongs |",
            "| `text` | the document |",
            "| `meta` | its source's other fields, as JSON text |",
            *(f"| `{name}` | what the step of that name returned |" for name in added.names),
            f"| `input_ids` | its ids from `{TOKENIZER_FOLDER}/` ({tokenizer.report['summary']}), with "
            "only the special tokens that the tokenizer adds itself |\n",
            *provenance(job.snapshot),
            "",
        ]
    )
