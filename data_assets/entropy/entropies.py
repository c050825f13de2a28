"""`entropies`: how unsure the model is of each next byte."""

from functools import partial
from typing import TYPE_CHECKING, Any

from data_assets.config.entropy import SCORING_KEYS
from data_assets.config.project import Config
from data_assets.engine.asset import Asset
from data_assets.engine.checks import Check
from data_assets.engine.context import Context, Output
from data_assets.engine.work import Needs, Task
from data_assets.store.layout import Store
from data_assets.store.manifests import Part
from data_assets.store.schema import KEY_COLUMNS, KEYS, Column, Table

if TYPE_CHECKING:
    import pyarrow as pa


def _stats(batch: "pa.RecordBatch") -> list[Any]:
    import numpy as np

    from data_assets.store.tables import ragged, reduce_rows

    entropies, offsets = ragged(batch["entropies"])
    # As bits, float16's infinities, NaNs and negative numbers all lie from 0x7C00 up.
    return [np.diff(offsets), reduce_rows(np.maximum, entropies.view(np.uint16), offsets) < 0x7C00]


_VALUES = Column("entropies", "list<float16>", "In nats, one for each token.", ("text", "weights"))
_STATS = (Column("tokens", "int32", "How many there are."), Column("finite", "bool", "Whether all are finite."))


class Entropies(Asset):
    kind = "entropies"
    uses_numba = True
    description = "For each byte token, the entropy in nats of the model's prediction for the next one."
    upstream = ("byte_shards", "entropy_model")
    tables = (Table("entropies", (*KEYS, _VALUES)), Table("entropy_stats", (*KEYS, *_STATS), ("entropies",), _stats))
    headline = ("tokens",)

    def __init__(self, config: Config, store: Store, name: str) -> None:
        super().__init__(config, store, name)
        self.uses_gpu = config.entropy.is_transformer

    @classmethod
    def names(cls, config: Config) -> list[str]:
        return [""] if config.patches and config.patches.mode == "entropy" and config.entropy.store_entropies else []

    @classmethod
    def checks(cls, config: Config, name: str) -> list[Check]:
        return [
            Check(
                "one_finite_entropy_per_token",
                "Each document has a finite entropy for each byte, and for its start and end.",
                "SELECT id FROM byte_stats FULL JOIN entropy_stats USING (id) "
                "WHERE tokens IS DISTINCT FROM bytes + 2 OR NOT finite",
            )
        ]

    def settings(self, partition: str | None) -> dict[str, Any]:
        return scoring_settings(self.config)

    def build(self, context: Context) -> Output:
        work = partial(_score, scoring_settings(self.config))
        return context.map_chunks(work, self.upstream, scoring_needs(self.config))


def scoring_settings(config: Config) -> dict[str, Any]:
    """The settings that change a model's entropies but not the model: `load_scorer`'s arguments."""
    return {name: value for name, value in config.entropy.chosen().items() if name in SCORING_KEYS}


def scoring_needs(config: Config) -> Needs:
    return "gpu" if config.entropy.is_transformer else "core"


def _score(scoring: dict[str, Any], task: Task) -> list[Part]:
    import numpy as np

    from data_assets.entropy.scorers import load_scorer, score
    from data_assets.entropy.tokens import token_offsets
    from data_assets.store import tables

    shard = tables.map_arrow(task.path("byte_shards"))
    text, offsets = tables.ragged(shard["text"])
    values = score(load_scorer(task.path("entropy_model"), **scoring), text, offsets, task.progress)
    batch = shard.select(KEY_COLUMNS).append_column("entropies", tables.list_column(values, token_offsets(offsets)))
    counts = tables.split_counts(shard["split"], tokens=np.diff(offsets) + 2) | {"bytes": int(offsets[-1] - offsets[0])}
    return [Part({"entropies": task.write_arrow(batch)}, counts)]
