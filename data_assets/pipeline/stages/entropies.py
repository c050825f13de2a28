"""`entropies`: how unsure the model is of each next byte."""

from functools import partial
from typing import Any

from data_assets.config.entropy import SCORING_KEYS
from data_assets.config.project import Config
from data_assets.pipeline.context import Context
from data_assets.pipeline.stage import Output, Stage
from data_assets.pipeline.work import Needs, Task
from data_assets.store.layout import Store
from data_assets.store.manifests import Part


class Entropies(Stage):
    asset = "entropies"
    description = "For each byte token, the entropy in nats of the model's prediction for the next one."
    upstream = ("byte_shards", "entropy_model")

    def __init__(self, config: Config, store: Store) -> None:
        super().__init__(config, store)
        self.uses_gpu = config.entropy.is_transformer

    def settings(self, partition: str | None) -> dict[str, Any]:
        return scoring_settings(self.config)

    def build(self, context: Context) -> Output:
        work, model = partial(_score, scoring_settings(self.config)), context.inputs["entropy_model"].parts[0].files
        units = [
            context.unit(work, part.files | model, part.counts["bytes"], scoring_needs(self.config))
            for part in context.inputs["byte_shards"].parts
        ]
        return Output(context.run(units))


def scoring_settings(config: Config) -> dict[str, Any]:
    """The settings that change a model's entropies but not the model: `load_scorer`'s arguments."""
    return {name: value for name, value in config.entropy.chosen().items() if name in SCORING_KEYS}


def scoring_needs(config: Config) -> Needs:
    return "gpu" if config.entropy.is_transformer else "core"


def _score(scoring: dict[str, Any], task: Task) -> list[Part]:
    import numpy as np

    from data_assets.entropy.scorers import load_scorer, watched_pieces
    from data_assets.entropy.tokens import token_offsets
    from data_assets.store import tables
    from data_assets.store.streaming import write_arrow_in_pieces

    shard = tables.map_arrow(task.path("byte_shards"))
    text, offsets = tables.ragged(shard["text"])
    scorer, bounds = load_scorer(task.path("entropy_model"), **scoring), token_offsets(offsets)
    pieces = watched_pieces(scorer, text, offsets, task.progress)
    stand_in = np.empty(bounds[-1], np.float16)
    batch = shard.select(tables.KEY_COLUMNS).append_column("entropies", tables.list_column(stand_in, bounds))
    file = task.store.objects.write(".arrow", partial(write_arrow_in_pieces, batch, stand_in, pieces))
    counts = tables.split_counts(shard["split"], tokens=np.diff(bounds)) | {"bytes": int(offsets[-1] - offsets[0])}
    return [Part({"entropies": file}, counts)]
