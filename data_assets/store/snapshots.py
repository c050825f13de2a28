"""Choosing the manifests that a reader is given."""

from collections.abc import Sequence

from data_assets.config.section import suggest
from data_assets.errors import UserError
from data_assets.store.layout import Store
from data_assets.store.manifests import Manifest

FITTED_KINDS = ("tokenizer", "entropy_model", "patcher")


def kind_of(asset: str) -> str:
    """`shards` for `shards/bpe`."""
    return asset.partition("/")[0]


def served(store: Store, asset: str, partitions: Sequence[str] | None = None) -> list[Manifest]:
    """The last passing manifests of a partitioned asset, in order of partition: all that exist, or those named."""
    current = {str(node.partition): ref.current for node, ref in store.refs.all(asset).items() if ref.current}
    for partition in partitions or ():
        if partition not in current:
            raise UserError(f"{asset} is not built for partition {partition!r}; {suggest(partition, list(current))}")
    manifests = [store.manifests.read(current[name]) for name in sorted(set(partitions or current))]
    require_one_fit(store, manifests)
    return manifests


def require_one_fit(store: Store, manifests: Sequence[Manifest]) -> None:
    """Refuse partitions that were made with different tokenizers, models or thresholds."""
    users: dict[str, dict[str, Manifest]] = {}
    for manifest in manifests:
        for asset, manifest_id in manifest.recipe.inputs.items():
            if kind_of(asset) in FITTED_KINDS:
                users.setdefault(asset, {})[manifest_id] = manifest
    for asset, by_id in users.items():
        by_version = {store.manifests.read(manifest_id).data_version: user for manifest_id, user in by_id.items()}
        if len(by_version) > 1:
            first, second, *_ = by_version.values()
            raise UserError(
                f"{first.asset} of {first.partition!r} and {second.partition!r} come from different versions of "
                f"{asset}, and cannot be read together. Run `data-assets build --select {first.asset}`."
            )
