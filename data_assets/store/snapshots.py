"""Choosing the manifests that a reader is given."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from data_assets.config.section import suggest
from data_assets.errors import UserError
from data_assets.store.layout import Store
from data_assets.store.manifests import LostManifestError, Manifest
from data_assets.store.refs import Ref

FITTED_KINDS = ("tokenizer", "entropy_model", "patcher")


class MixedFitsError(UserError):
    """Partitions were made with different tokenizers, models or thresholds."""


def kind_of(asset: str) -> str:
    """`shards` for `shards/bpe`."""
    return asset.partition("/")[0]


def served(store: Store, asset: str, partitions: Sequence[str] | None = None) -> list[Manifest]:
    """The last passing manifests of a partitioned asset, in order of partition: all that exist, or those named.

    While a refit has reached only some of them, they are given as they were before it.
    """
    refs = {str(node.partition): ref for node, ref in store.refs.all(asset).items()}
    current = {name: ref.current for name, ref in refs.items() if ref.current}
    for partition in partitions or ():
        if partition not in current:
            raise UserError(f"{asset} is not built for partition {partition!r}; {suggest(partition, list(current))}")
    manifests = [store.manifests.read(current[name]) for name in sorted(set(partitions or current))]
    try:
        require_one_fit(store, manifests)
    except MixedFitsError:
        for earlier in _earlier_moments({name: refs[name] for name in partitions or refs}):
            with suppress(MixedFitsError, LostManifestError):
                if earlier and earlier.keys() >= set(partitions or ()):
                    manifests = [store.manifests.read(earlier[name]) for name in sorted(earlier)]
                    require_one_fit(store, manifests)
                    return manifests
        raise
    return manifests


def _earlier_moments(refs: Mapping[str, Ref]) -> Iterator[dict[str, str]]:
    """What was current in each partition before each change, going back in time."""
    stacks = {name: [None, *(manifest_id for _, manifest_id in ref.changes)] for name, ref in refs.items()}
    for _, changed in sorted(((when, name) for name, ref in refs.items() for when, _ in ref.changes), reverse=True):
        stacks[changed].pop()
        yield {name: manifest_id for name, stack in stacks.items() if (manifest_id := stack[-1])}


def require_one_fit(store: Store, manifests: Sequence[Manifest]) -> None:
    users: dict[str, dict[str, Manifest]] = {}
    for manifest in manifests:
        for asset, manifest_id in manifest.recipe.inputs.items():
            if kind_of(asset) in FITTED_KINDS:
                users.setdefault(asset, {})[manifest_id] = manifest
    for asset, by_id in users.items():
        by_version = {store.manifests.read(manifest_id).data_version: user for manifest_id, user in by_id.items()}
        if len(by_version) > 1:
            first, second, *_ = by_version.values()
            raise MixedFitsError(
                f"{first.asset} of {first.partition!r} and {second.partition!r} come from different versions of "
                f"{asset}, and cannot be read together. Run `data-assets build --select {first.asset}`."
            )
