"""Refs say which manifest each asset and partition is at. Replacing a ref is what publishes a build."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from data_assets.errors import UserError
from data_assets.store.durable import locked, write_atomically
from data_assets.store.hashing import canonical_json
from data_assets.store.manifests import AssetKey, Manifest


class Node(NamedTuple):
    """An asset in one partition, or an asset that has none."""

    asset: str
    partition: str | None = None

    def __str__(self) -> str:
        return f"{self.asset}[{self.partition}]" if self.partition else f"{self.asset}"

    @property
    def key(self) -> AssetKey:
        return AssetKey(self.asset)

    @property
    def path(self) -> str:
        return f"{self.asset}/{self.partition}" if self.partition else self.asset


class Failure(msgspec.Struct, frozen=True):
    recipe: str  # The digest of what was tried; empty if its settings or sources could not even be read.
    message: str


class Ref(msgspec.Struct, frozen=True):
    current: str | None = None  # The last manifest that passed its checks. Readers follow this one.
    latest: str | None = None  # The last manifest built, passed or not.
    failure: Failure | None = None  # Set if the last attempt ended with no manifest.
    history: dict[str, float] = {}  # Each earlier manifest, and when it stopped being current.
    changes: list[tuple[float, str | None]] = []  # When `current` changed, and to what: loaders replay these.


class _Entry(msgspec.Struct, frozen=True):
    node: Node
    ref: Ref


@dataclass(frozen=True)
class Refs:
    """Whoever changes a ref holds its node's lock."""

    folder: Path

    def get(self, node: Node) -> Ref:
        try:
            return _read(f"{self.folder}/{node.path}.json").ref
        except FileNotFoundError:
            return Ref()

    def all(self, asset: str = "") -> dict[Node, Ref]:
        """Every ref, or those of one partitioned asset, in order of name."""
        entries = (_read(str(path)) for path in sorted((self.folder / asset).rglob("*.json")))
        return {entry.node: entry.ref for entry in entries}

    def put(self, node: Node, ref: Ref) -> None:
        write_atomically(self.folder / f"{node.path}.json", canonical_json(_Entry(node, ref)))

    def publish(self, manifest: Manifest) -> None:
        node = Node(manifest.asset, manifest.partition)
        ref = replace(self.get(node), latest=manifest.id, failure=None)
        self._serve(node, ref, ref.current if manifest.failures else manifest.id)

    def fail(self, node: Node, failure: Failure) -> None:
        self.put(node, replace(self.get(node), failure=failure))

    def retire(self, node: Node) -> None:
        """Stop serving a node that has left the config. Its files stay until `gc`."""
        self._serve(node, replace(self.get(node), latest=None, failure=None), None)

    def _serve(self, node: Node, ref: Ref, manifest_id: str | None) -> None:
        # One at a time for each asset, so that the times are in the order in which readers saw the changes.
        with locked(self.folder / f"{node.asset}.lock"):
            self.put(node, _with_current(ref, manifest_id))


def _with_current(ref: Ref, manifest_id: str | None) -> Ref:
    if ref.current == manifest_id:
        return ref
    now = time.time()
    history = ref.history | ({ref.current: now} if ref.current else {})
    return replace(ref, current=manifest_id, history=history, changes=[*ref.changes, (now, manifest_id)])


def _read(path: str) -> _Entry:
    with open(path, "rb") as stream:
        try:
            return msgspec.json.decode(stream.read(), type=_Entry)
        except msgspec.DecodeError:
            raise UserError(f"{path} is damaged. Restore it, or delete it and run `data-assets build`.") from None
