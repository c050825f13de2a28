"""Hashing the store again, and marking what is damaged so that the next build redoes it."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from data_assets.store.durable import write_atomically
from data_assets.store.layout import Store
from data_assets.store.manifests import LostManifestError
from data_assets.store.objects import describe
from data_assets.store.refs import Node


@dataclass(frozen=True)
class Damage:
    path: Path
    problem: str
    node: Node
    in_use: bool  # Otherwise it belongs only to an earlier version, which no build will make again.


def verify(store: Store, advance: Callable[[int, int], None] = lambda *_: None) -> tuple[int, list[Damage]]:
    """How many files were hashed, and the damage to what the refs refer to. `advance` gets files done and to do."""
    with store.writing(), ThreadPoolExecutor() as threads:
        # All objects, not only the published ones: a receipt can bring any of them back into use.
        paths = list(store.objects.paths())
        for done, (path, found) in enumerate(zip(paths, threads.map(describe, paths), strict=True), 1):
            if found.name == path.name:
                (store.objects.damage / path.name).unlink(missing_ok=True)
            else:
                write_atomically(store.objects.damage / path.name, b"")
            advance(done, len(paths))
        damage: dict[Path, Damage] = {}
        for each in _referred_damage(store):
            if each.path not in damage or each.in_use > damage[each.path].in_use:
                damage[each.path] = each
    return len(paths), list(damage.values())


def _referred_damage(store: Store) -> Iterator[Damage]:
    for node, ref in store.refs.all().items():
        for manifest_id in filter(None, dict.fromkeys([ref.latest, ref.current, *ref.history])):
            in_use = manifest_id in (ref.latest, ref.current)
            try:
                files = store.manifests.read(manifest_id).files
                lost = [store.objects.path(file) for file in files if not store.objects.holds(file)]
            except LostManifestError:
                lost = [store.manifests.path(manifest_id)]
            for path in lost:
                yield Damage(path, "altered" if path.exists() else "missing", node, in_use)
