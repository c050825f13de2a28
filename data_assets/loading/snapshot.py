"""The manifests that a reader has open, and finding them again from their name alone.

A snapshot's name is the XOR of its manifests' ids. To reopen one, the asset's refs are played forward through their
recorded changes until the name matches, so nothing is written and a name's size does not depend on the partitions.
"""

from collections.abc import Container, Iterable, Sequence
from functools import reduce
from operator import xor
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from data_assets.errors import UserError
from data_assets.store import tables
from data_assets.store.layout import Store
from data_assets.store.manifests import AssetKey, LostManifestError, Manifest, Part
from data_assets.store.snapshots import Lease, require_one_fit, served

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


class Snapshot:
    """One asset's manifests, in order of partition. `gc` spares them and their inputs while this lives."""

    def __init__(self, store: Store, manifests: Sequence[Manifest]) -> None:
        self.store, self.manifests, self.asset = store, manifests, manifests[0].asset
        self.name = f"{_combine(manifest.id for manifest in manifests):032x}"
        self.lease = Lease(store.manifests.path(manifest.id) for manifest in manifests)
        self._by_kind = {self.asset.kind: manifests}

    def has(self, kind: str) -> bool:
        return kind in self._by_kind or all(_input_id(manifest, kind) for manifest in self.manifests)

    def of(self, kind: str) -> Sequence[Manifest]:
        """Each partition's manifest of this kind: the snapshot's own, or the input that it records."""
        if kind not in self._by_kind:
            manifests = [input_of(self.store, manifest, kind) for manifest in self.manifests]
            require_one_fit(self.store, manifests)
            self._by_kind[kind] = manifests
        return self._by_kind[kind]

    def path(self, part: Part, role: str) -> Path:
        return self.store.objects.present(part.files[role])


def _input_id(manifest: Manifest, kind: str) -> str:
    return next((id_ for asset, id_ in manifest.recipe.inputs.items() if AssetKey(asset).kind == kind), "")


def input_of(store: Store, manifest: Manifest, kind: str) -> Manifest:
    return store.manifests.read(_input_id(manifest, kind))


def load_tokenizer(store: Store, manifest: Manifest, **options: Any) -> "PreTrainedTokenizerBase":
    from transformers import AutoTokenizer

    folder = Snapshot(store, [manifest]).path(manifest.parts[0], "tokenizer")
    loaded: PreTrainedTokenizerBase = AutoTokenizer.from_pretrained(folder, trust_remote_code=False, **options)
    return loaded


def open_snapshot(store: Store, asset: str, partitions: Sequence[str] | None) -> Snapshot:
    store.require_pushed(asset)
    # Refs are read one by one. While a build publishes, only two equal readings show a moment that really was.
    manifests = served(store, asset, partitions)
    while not store.release and manifests != (manifests := served(store, asset, partitions)):
        pass
    if not manifests:
        raise UserError(f"{asset} is not built. Run `data-assets build --select {asset}`.")
    return Snapshot(store, manifests)


def reopen_snapshot(store: Store, asset: str, partitions: Container[str] | None, name: str) -> Snapshot:
    gone = f"the data that this state was taken on ({asset}, snapshot {name}) is not in {store.location}"
    changes = [
        (when, str(node.partition), manifest_id)
        for node, ref in store.refs.all(asset).items()
        if not partitions or node.partition in partitions
        for when, manifest_id in ref.changes
    ]
    ids: dict[str, str | None] = {}
    combined = 0
    for _, partition, manifest_id in sorted(changes, key=lambda change: change[0]):
        combined ^= _combine([ids.get(partition), manifest_id])
        ids[partition] = manifest_id
        if f"{combined:032x}" == name:
            try:
                return Snapshot(store, [store.manifests.read(id_) for _, id_ in sorted(ids.items()) if id_])
            except (LostManifestError, FileNotFoundError) as error:
                raise UserError(f"{gone} any more: {error}. `gc` may have deleted it.") from None
    raise UserError(f"{gone}. It is from another store, or `gc` has deleted it.")


def _combine(manifest_ids: Iterable[str | None]) -> int:
    return reduce(xor, (int(manifest_id, 16) for manifest_id in manifest_ids if manifest_id), 0)


def documents_in(holder: Manifest | Part, split: str) -> int:
    return holder.counts.get(f"documents:{split}", 0)


def splits_of(manifests: Sequence[Manifest]) -> list[str]:
    """Those that have documents, `train` first."""
    names = {name for manifest in manifests for name, count in manifest.counts.items() if count}
    splits = (name.partition(":")[2] for name in names if name.startswith("documents:"))
    return sorted(splits, key=lambda split: (split != "train", split))


def require_split(snapshot: Snapshot, kind: str, split: str) -> None:
    if split not in (splits := splits_of(snapshot.of(kind))):
        raise UserError(
            f"the chosen partitions have no documents in split {split!r}"
            + (f", only in {', '.join(splits)}" if splits else "")
        )


def rows_in(split: str, part: Part, path: Path) -> NDArray[np.int32]:
    if documents_in(part, split) == part.counts["documents"]:
        return np.arange(part.counts["documents"], dtype=np.int32)
    return np.asarray(pc.indices_nonzero(pc.equal(tables.map_arrow(path)["split"], split)), np.int32)
