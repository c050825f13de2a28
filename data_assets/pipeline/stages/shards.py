"""`shards/NAME`: each chunk's token ids, sorted by length."""

from functools import partial
from typing import Any

from data_assets.config.project import Config
from data_assets.pipeline.context import Context
from data_assets.pipeline.stage import Output, Stage
from data_assets.pipeline.stages.selection import kept_files
from data_assets.pipeline.work import Task
from data_assets.store.layout import Store
from data_assets.store.manifests import Part


class Shards(Stage):
    description = "Token ids, one row for each document, sorted by length in each shard."

    def __init__(self, config: Config, store: Store, name: str) -> None:
        super().__init__(config, store)
        self.asset, self._tokenizer = f"shards/{name}", f"tokenizer/{name}"
        self.upstream = ("selection", self._tokenizer)
        self._max_length = config.tokenizers[name].max_length

    def settings(self, partition: str | None) -> dict[str, Any]:
        return {"max_length": self._max_length}

    def build(self, context: Context) -> Output:
        tokenizer = context.inputs[self._tokenizer]
        work = partial(_encode, tokenizer.report, self._max_length)
        units = [
            context.unit(work, kept_files(part) | tokenizer.parts[0].files, part.counts["bytes"])
            for part in context.inputs["selection"].parts
        ]
        return Output(context.run(units))


def _encode(report: dict[str, Any], max_length: int | None, task: Task) -> list[Part]:
    from data_assets.store import tables
    from data_assets.tokenization.encoding import load_encoder
    from data_assets.tokenization.shards import count_special, encode_shard, sample_shard

    encoder = load_encoder(task.path("tokenizer"))
    documents = task.kept([*tables.KEY_COLUMNS, "text", "bytes"])
    shard, truncated = encode_shard(documents, encoder, report["vocab_size"], max_length)
    files = {"shards": task.write_arrow(shard)}
    stored = tables.map_arrow(task.store.objects.path(files["shards"]))
    files["token_samples"] = task.write_arrow(sample_shard(stored, documents, encoder, max_length))
    counts = tables.split_counts(shard["split"], tokens=shard["length"].to_numpy()) | count_special(shard, report)
    return [Part(files, counts | {"truncated": truncated, "bytes": int(documents["bytes"].to_numpy().sum())})]
