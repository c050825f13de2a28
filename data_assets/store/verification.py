"""Hashing the store again, and marking what is damaged so that the next build redoes it."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from data_assets.store.layout import Store
from data_assets.store.manifests import LostManifestError
from data_assets.store.objects import describe
from data_assets.store.refs import Node


@dataclass(frozen=True)
class Damage:
    path: Path
    problem: str
    node: Node
    is_latest: bool  # Otherwise it belongs only to an earlier version, which no build will make again.


def verify(store: Store, advance: Callable[[int, int], None] = lambda *_: None) -> tuple[int, list[Damage]]:
    """How many files were hashed, and the damage to what the refs refer to. `advance` gets files done and to do."""
    with store.writing(), ThreadPoolExecutor() as threads:
        # All objects, not only the published ones: a receipt can bring any of them back into use.
        paths = list(store.objects.paths())
        for done, (path, found) in enumerate(zip(paths, threads.map(describe, paths), strict=True), 1):
            store.objects.mark(path.name, damaged=found.name != path.name)
            advance(done, len(paths))
        damage: dict[Path, Damage] = {}
        for each in _referred_damage(store):
            if each.path not in damage or each.is_latest > damage[each.path].is_latest:
                damage[each.path] = each
    return len(paths), list(damage.values())


def _referred_damage(store: Store) -> Iterator[Damage]:
    for node, ref in store.refs.all().items():
        for manifest_id in filter(None, dict.fromkeys([ref.latest, ref.current, *ref.history])):
            is_latest = manifest_id == ref.latest
            try:
                files = store.manifests.read(manifest_id).files
                lost = [store.objects.path(file) for file in files if not store.objects.holds(file)]
            except LostManifestError:
                lost = [store.manifests.path(manifest_id)]
            for path in lost:
                yield Damage(path, "altered" if path.exists() else "missing", node, is_latest)
