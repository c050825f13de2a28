"""`gc` deletes what nothing refers to, among names of the store's own making. `verify` marks what is damaged."""

import re
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from data_assets.errors import UserError
from data_assets.store.layout import Store
from data_assets.store.manifests import LostManifestError, Part
from data_assets.store.objects import File, describe
from data_assets.store.refs import Node
from data_assets.store.snapshots import is_leased

_RECORD = re.compile(r"[0-9a-f]{32}\.json")
_DRAFT = re.compile(r"\.[0-9a-f]{32}\.draft")
_ABANDONED = re.compile(r"draft-[0-9a-f]{32}.*|tmp[a-z0-9_]{8}|progress")
_RESUMABLE = re.compile(r"[0-9a-f]{32}([.-].*)?")  # Named by a work key, such as a checkpoint or half a download.


@dataclass(frozen=True)
class Garbage:
    paths: list[Path]
    size: int


def collect_garbage(store: Store, keep_days: float, *, dry_run: bool = False) -> Garbage:
    """The caller holds the store's lock exclusively, so no build is running."""
    cutoff = time.time() - keep_days * 86400
    manifests, objects = _live(store, cutoff)
    receipts = _spare_recent_work(store, cutoff, objects)
    resumable = [*_named(store.scratch, "*", _RESUMABLE), *_named(store.scratch, "downloads/*", _RESUMABLE)]
    paths = [
        *(path for path in _named(store.manifests.folder, "*", _RECORD) if path.stem not in manifests),
        *receipts,
        *(path for path in store.objects.paths() if path.name not in objects),
        *(
            path
            for path in store.objects.damage.glob("*")
            if _RESUMABLE.fullmatch(path.name) and path.name not in objects
        ),
        *_named(store.scratch, "*", _ABANDONED),
        *(path for path in resumable if path.lstat().st_mtime < cutoff),
        *(
            path
            for folder in (store.manifests.folder, store.receipts.folder, store.refs.folder, store.root / "releases")
            for path in _named(folder, "**/.*", _DRAFT)
        ),
    ]
    garbage = Garbage(paths, sum(map(_size, paths)))
    if not dry_run:
        # Referrers go before what they refer to, so being stopped midway leaves a sound store.
        with suppress(OSError):  # On a full disk, refs cannot be written until there is room.
            _forget_history(store, manifests)
        for path in paths:
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
        _forget_history(store, manifests)
    return garbage


def _forget_history(store: Store, kept: set[str]) -> None:
    for node, ref in store.refs.all().items():
        history = {name: until for name, until in ref.history.items() if name in kept}
        if history != ref.history:
            store.refs.put(node, replace(ref, history=history))


def _live(store: Store, cutoff: float) -> tuple[set[str], set[str]]:
    """The ids of the manifests to keep, and the names of their objects."""
    waiting = [path.stem for path in _named(store.manifests.folder, "*", _RECORD) if is_leased(path)]
    in_use = set()
    for node, ref in store.refs.all().items():
        in_use |= {name for name in (ref.current, ref.latest) if name}
        waiting += [name for name, until in ref.history.items() if until >= cutoff or _was_fit(store, node, name)]
    releases = store.releases.all()
    released = {manifest_id: release.name for release in releases for _, manifest_id in release.manifests}
    waiting += [*in_use, *released]
    manifests: set[str] = set()
    objects = {file.name for release in releases for file in release.files.values()}
    while waiting:
        if (manifest_id := waiting.pop()) in manifests:
            continue
        try:
            manifest = store.manifests.read(manifest_id)
        except LostManifestError as error:
            if manifest_id in in_use:
                raise UserError(
                    f"{error}, so its files cannot be told from garbage. Run `data-assets build`."
                ) from None
            if manifest_id in released:
                raise UserError(
                    f"{error}, so the files of release {released[manifest_id]} cannot be told from garbage. "
                    "Restore it, or delete the release."
                ) from None
            continue
        manifests.add(manifest_id)
        objects.update(file.name for file in manifest.files)
        waiting += manifest.recipe.inputs.values()
    return manifests, objects


def _was_fit(store: Store, node: Node, manifest_id: str) -> bool:
    with suppress(LostManifestError):
        return not node.partition and store.manifests.read(manifest_id).is_fitted
    return False


def _spare_recent_work(store: Store, cutoff: float, objects: set[str]) -> list[Path]:
    """Add to `objects` what a stopped build finished and never published. Returns the receipts that are of no use."""
    old: dict[Path, set[str]] = {}
    for path in _named(store.receipts.folder, "*/*", _RECORD):
        receipt = store.receipts.get(path.stem)
        parts = receipt.parts if receipt else []
        names = {file.name for part in parts for file in part.files.values()}
        if receipt and (path.stat().st_mtime >= cutoff or any(map(_is_fitted, parts))):
            objects |= names
        elif not names and any(part.counts or part.report for part in parts):
            continue  # Its whole result is in the receipt.
        else:
            old[path] = names
    return [path for path, names in old.items() if not names or not names <= objects]


def _is_fitted(part: Part) -> bool:
    return "fitted_on" in part.report


def _named(folder: Path, pattern: str, name: re.Pattern[str]) -> Iterator[Path]:
    return (path for path in folder.glob(pattern) if name.fullmatch(path.name))


def _size(path: Path) -> int:
    return sum(member.lstat().st_size for member in [path, *path.rglob("*")] if not member.is_dir())


@dataclass(frozen=True)
class Damage:
    path: Path
    problem: str
    node: Node | None
    is_latest: bool  # Otherwise it belongs only to an earlier version, which no build will make again.
    is_fitted: bool  # Then no build makes it again unasked.
    release: str = ""  # The release that needs it, if no current version does.


def verify(store: Store, advance: Callable[[int, int], None] = lambda *_: None) -> tuple[int, list[Damage]]:
    """How many files were hashed, and the damage to what the refs refer to. `advance` gets files done and to do."""
    with ExitStack() as stack, ThreadPoolExecutor() as threads:
        if not store.is_copy:
            with suppress(OSError):  # It may be mounted read-only.
                stack.enter_context(store.writing())
        altered = set()
        # All objects, not only the published ones: a receipt can bring any of them back into use.
        paths = list(store.objects.paths())
        for done, (path, found) in enumerate(zip(paths, threads.map(describe, paths), strict=True), 1):
            if found.name != path.name:
                altered.add(path.name)
            with suppress(OSError):
                store.objects.mark(path.name, damaged=path.name in altered)
            advance(done, len(paths))
        damage: dict[Path, Damage] = {}
        for each in [*_released_damage(store, altered), *_referred_damage(store, altered)]:
            if each.path not in damage or each.is_latest > damage[each.path].is_latest:
                damage[each.path] = each
    return len(paths), list(damage.values())


def _referred_damage(store: Store, altered: set[str]) -> Iterator[Damage]:
    for node, ref in store.refs.all().items():
        for manifest_id in filter(None, dict.fromkeys([ref.latest, ref.current, *ref.history])):
            try:
                fitted, files = (manifest := store.manifests.read(manifest_id)).is_fitted, manifest.files
                lost = _lost(store, files, altered)
            except LostManifestError:
                fitted, lost = False, [store.manifests.path(manifest_id)]
            for path in lost:
                yield Damage(path, _problem(path), node, manifest_id == ref.latest, fitted)


def _released_damage(store: Store, altered: set[str]) -> Iterator[Damage]:
    for release in store.releases.all():
        packs = _lost(store, release.copy.manifests.values() if release.copy else (), altered)
        for path in [*packs, *_lost(store, release.files.values(), altered)]:
            yield Damage(path, _problem(path), None, False, False, release.name)
        manifests = store.at(release.name).manifests
        for node, manifest_id in () if packs else release.served.items():
            try:
                lost = _lost(store, manifests.read(manifest_id).files, altered)
            except LostManifestError:
                lost = [manifests.path(manifest_id)]
            yield from (Damage(path, _problem(path), node, False, False, release.name) for path in lost)


def _lost(store: Store, files: Iterable[File], altered: set[str]) -> list[Path]:
    """The markers may be out of date, where the store cannot be written."""
    paths = {file.name: store.objects.path(file) for file in files}
    return [path for name, path in paths.items() if name in altered or not path.exists()]


def _problem(path: Path) -> str:
    return "altered" if path.exists() else "missing"
