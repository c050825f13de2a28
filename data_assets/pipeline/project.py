"""A config, its store and its stages, as one graph of nodes."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from data_assets.config.project import Config, load_config
from data_assets.config.section import suggest
from data_assets.errors import UserError
from data_assets.pipeline.partitions import known_partitions
from data_assets.pipeline.stage import FittedStage, Stage
from data_assets.pipeline.stages.byte_shards import ByteShards
from data_assets.pipeline.stages.chunks import Chunks
from data_assets.pipeline.stages.entropies import Entropies
from data_assets.pipeline.stages.entropy_model import EntropyModel
from data_assets.pipeline.stages.patcher import Patcher
from data_assets.pipeline.stages.patches import Patches
from data_assets.pipeline.stages.raw import Raw
from data_assets.pipeline.stages.selection import Selection
from data_assets.pipeline.stages.shards import Shards
from data_assets.pipeline.stages.structure import Structure
from data_assets.pipeline.stages.tokenizer import Tokenizer
from data_assets.quality.catalog import checks_for
from data_assets.store.layout import Store
from data_assets.store.ownership import store_of
from data_assets.store.refs import Node
from data_assets.store.snapshots import kind_of


def _stages(config: Config, store: Store) -> list[Stage]:
    """Every stage, each after those it reads."""
    stages: list[Stage] = [Raw(config, store), Chunks(config, store), Selection(config, store)]
    for name, tokenizer in config.tokenizers.items():
        stages += [Tokenizer(config, store, name), Shards(config, store, name)]
        if tokenizer.structure:
            stages.append(Structure(config, store, name))
    stages.append(ByteShards(config, store))
    if config.patches.mode == "entropy":
        stages += [EntropyModel(config, store), Entropies(config, store)]
    return [*stages, Patcher(config, store), Patches(config, store)]


def _lineage(stages: Iterable[Stage]) -> dict[str, set[str]]:
    made_from: dict[str, set[str]] = {}
    for stage in stages:
        made_from[stage.asset] = set(stage.upstream).union(*(made_from[asset] for asset in stage.upstream))
    return made_from


class Project:
    def __init__(self, config_file: Path) -> None:
        self.config = load_config(config_file)
        self.store = store_of(self.config)
        self.stages = {stage.asset: stage for stage in _stages(self.config, self.store)}
        lineage = _lineage(self.stages.values())
        self.checks = {asset: checks_for(self.config, asset, lineage) for asset in self.stages}
        self.retrains: dict[Node, int] = {}  # The counts that fitted assets have been asked to reach.

    @cached_property
    def partitions(self) -> list[str]:
        return known_partitions(self.config, self.store)

    def request_retraining(self, node: Node) -> int:
        """Have this project's next build fit the asset anew. The store hears nothing of it unless that succeeds."""
        done = self.store.retrains.get(node.asset, self.stages[node.asset].settings(None))
        self.retrains[node] = 0 if done is None else done + 1
        return self.retrains[node]

    def is_fitted(self, asset: str) -> bool:
        return isinstance(self.stages[asset], FittedStage)

    def assets_named(self, names: Sequence[str]) -> list[str]:
        """`shards` stands for every tokenizer's shards. No names stand for all assets."""
        known = list(dict.fromkeys([*map(kind_of, self.stages), *self.stages]))
        for name in names:
            if name not in known:
                raise UserError(f"there is no asset {name!r}; {suggest(name, known)}")
        return [asset for asset in self.stages if not names or asset in names or kind_of(asset) in names]

    def partitions_named(self, names: Sequence[str] | None) -> list[str]:
        for name in names or ():
            if name not in self.partitions:
                raise UserError(f"there is no partition {name!r}; {suggest(name, self.partitions)}")
        return [partition for partition in self.partitions if not names or partition in names]

    def nodes(self, assets: Sequence[str] = (), partitions: Sequence[str] = ()) -> list[Node]:
        keys = self.partitions_named(partitions)
        return [
            Node(asset, key)
            for asset in self.assets_named(assets)
            for key in ([None] if self.is_fitted(asset) else keys)
        ]

    def inputs(self, node: Node) -> list[Node]:
        """The nodes whose every change calls for `node` to be built again."""
        upstream = self.stages[node.asset].upstream
        fitted = [Node(asset) for asset in upstream if self.is_fitted(asset)]
        return [
            Node(asset, node.partition) for asset in upstream if node.partition and not self.is_fitted(asset)
        ] + fitted

    def training(self, node: Node) -> list[Node]:
        """The nodes that a fitted asset reads, but only when it is being fitted."""
        stage = self.stages[node.asset]
        if not isinstance(stage, FittedStage):
            return []
        try:
            keys = sorted(self.partitions_named(stage.train_on))
        except UserError as error:
            raise UserError(f"train_on of {node}: {error}") from None
        return [Node(asset, key) for asset in stage.upstream if not self.is_fitted(asset) for key in keys]
