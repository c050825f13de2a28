"""`patches`: the lengths of each document's patches."""

from functools import partial

from data_assets.config.project import Config
from data_assets.pipeline.context import Context
from data_assets.pipeline.stage import Output, Stage
from data_assets.pipeline.stages.patcher import read_patcher, tokenizer_assets
from data_assets.pipeline.work import Task
from data_assets.store.layout import Store
from data_assets.store.manifests import Part


class Patches(Stage):
    asset = "patches"
    description = "The lengths of each document's patches, in byte tokens."

    def __init__(self, config: Config, store: Store) -> None:
        super().__init__(config, store)
        self._chunked = ["byte_shards", "entropies"] if config.patches.mode == "entropy" else ["byte_shards"]
        self._fitted = ["patcher", *tokenizer_assets(config)]
        self.upstream = (*self._chunked, *self._fitted)

    def build(self, context: Context) -> Output:
        fitted = {role: file for asset in self._fitted for role, file in context.inputs[asset].parts[0].files.items()}
        # The shard holds ids, which differ between partitions, so the key need not name the partition.
        work = partial(_cut, context.partition)
        units = []
        for parts in zip(*(context.inputs[asset].parts for asset in self._chunked), strict=True):
            files = {role: file for part in parts for role, file in part.files.items()}
            units.append(context.unit(work, files | fitted, parts[0].counts["bytes"]))
        return Output(context.run(units))


def _cut(partition: str, task: Task) -> list[Part]:
    import numpy as np

    from data_assets.entropy.rules import patch_lengths
    from data_assets.store import tables

    rule, _ = read_patcher(task.path("patcher"), partition)
    entropies = starts = None
    if rule.mode == "entropy":  # The entropies have the documents' keys and sizes too, so the text is not read.
        shard = tables.map_arrow(task.path("entropies"))
        entropies, bounds = tables.ragged(shard["entropies"])
        text, offsets = np.empty(0, np.uint8), bounds - 2 * np.arange(len(bounds), dtype=np.int32)
    else:
        shard = tables.map_arrow(task.path("byte_shards"))
        text, offsets = tables.ragged(shard["text"])
    if rule.mode == "bpe":
        from data_assets.tokenization.encoding import load_encoder
        from data_assets.tokenization.offsets import token_starts

        starts = token_starts(load_encoder(task.path("tokenizer")), shard["text"])
    lengths, cuts = patch_lengths(rule, text, offsets, entropies, starts)
    batch = shard.select(tables.KEY_COLUMNS).append_column("patch_lengths", tables.list_column(lengths, cuts))
    counts = tables.split_counts(shard["split"], tokens=np.diff(offsets) + 2, patches=np.diff(cuts))
    return [Part({"patches": task.write_arrow(batch)}, counts | {"bytes": int(offsets[-1] - offsets[0])})]
