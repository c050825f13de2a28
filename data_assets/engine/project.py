"""A config, its store and its assets, as one graph of nodes."""

from collections.abc import Callable, Sequence
from functools import cached_property

from data_assets.config.project import Config
from data_assets.engine.asset import Asset
from data_assets.engine.checks import configured, require_warnings
from data_assets.errors import UserError, suggest
from data_assets.store.layout import Store, store_of
from data_assets.store.manifests import AssetKey
from data_assets.store.refs import Node
from data_assets.store.schema import View, Views


def views_of(kinds: Sequence[type[Asset]]) -> Views:
    return {t.name: View(t, kind.kind, kind.label) for kind in kinds for t in kind.tables if t.is_view}


class Project:
    def __init__(
        self, config: Config, kinds: Sequence[type[Asset]], find_partitions: Callable[[Config, Store], list[str]]
    ) -> None:
        self.config, self.store, self.kinds, self._find_partitions = config, store_of(config), kinds, find_partitions
        self.assets: dict[str, Asset] = {
            a.key: a for a in (kind(config, self.store, name) for kind in kinds for name in kind.names(config))
        }
        self.views = views_of(kinds)
        self.retrains: dict[Node, int] = {}  # The counts that fitted assets have been asked to reach.
        lineage: dict[AssetKey, set[AssetKey]] = {}
        for asset in self.assets.values():
            upstream = list(map(AssetKey, asset.upstream))
            lineage[asset.key] = set(upstream).union(*(lineage[key] for key in upstream))
        self.lineage = lineage  # All that each asset is made from.
        if named := [*config.checks.block, *config.checks.skip]:
            require_warnings(named, [check for kind in kinds for check in kind.checks(config, "?")])
        self.checks = {
            name: configured(config.checks, asset.checks(config, asset.key.name), asset.key, lineage, self.views)
            for name, asset in self.assets.items()
        }

    @cached_property
    def partitions(self) -> list[str]:
        return self._find_partitions(self.config, self.store)

    def with_config(self, config: Config) -> "Project":
        return Project(config, self.kinds, self._find_partitions)

    def forget_sources(self) -> None:
        """After something has been learnt of them. Assets may remember what they have seen, so they are made anew."""
        self.__dict__.pop("partitions", None)
        self.assets = self.with_config(self.config).assets

    def request_retraining(self, node: Node) -> int:
        """Have this project's next build fit the asset anew. The store hears nothing of it unless that succeeds."""
        done = self.store.retrains.get(node.asset, self.assets[node.asset].settings(None))
        self.retrains[node] = 0 if done is None else done + 1
        return self.retrains[node]

    def is_fitted(self, asset: str) -> bool:
        return self.assets[asset].scope == "fitted"

    def is_partitioned(self, asset: str) -> bool:
        return self.assets[asset].scope == "partition"

    def assets_named(self, names: Sequence[str]) -> list[str]:
        """A kind stands for all its assets, and no names for all assets."""
        known = list(dict.fromkeys([*(asset.kind for asset in self.assets.values()), *self.assets]))
        for name in names:
            if name not in known:
                raise UserError(f"there is no asset {name!r}; {suggest(name, known)}")
        return [key for key, asset in self.assets.items() if not names or key in names or asset.kind in names]

    def partitions_named(self, names: Sequence[str] | None) -> list[str]:
        wanted = set(names or ())
        for name in sorted(wanted.difference(self.partitions)):
            raise UserError(f"there is no partition {name!r}; {suggest(name, self.partitions)}")
        return [partition for partition in self.partitions if not wanted or partition in wanted]

    def nodes(self, assets: Sequence[str] = (), partitions: Sequence[str] = ()) -> list[Node]:
        return self._nodes(self.assets_named(assets), self.partitions_named(partitions))

    def _nodes(self, assets: Sequence[str], keys: Sequence[str]) -> list[Node]:
        return [Node(asset, key) for asset in assets for key in (keys if self.is_partitioned(asset) else [None])]

    def inputs(self, node: Node) -> list[Node]:
        """The nodes whose every change calls for `node` to be built again."""
        asset = self.assets[node.asset]
        keys: Sequence[str] = [node.partition] if node.partition else []
        if asset.scope == "all":
            keys = sorted(filter(asset.reads, self.partitions))
        return self._nodes(asset.upstream, keys)

    def training(self, node: Node) -> list[Node]:
        """The nodes that a fitted asset reads, but only when it is being fitted."""
        if (asset := self.assets[node.asset]).scope != "fitted":
            return []
        try:
            keys = sorted(self.partitions_named(asset.train_on))
        except UserError as error:
            raise UserError(f"train_on of {node}: {error}") from None
        return self._nodes(list(filter(self.is_partitioned, asset.upstream)), keys)
