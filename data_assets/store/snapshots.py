"""Choosing the manifests that a reader is given, and keeping them from `gc` while it has them."""

import fcntl
import math
import os
import resource
import weakref
from bisect import bisect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from data_assets.errors import UserError, suggest
from data_assets.store.layout import Store
from data_assets.store.manifests import LostManifestError, Manifest
from data_assets.store.refs import Node, Ref


class MixedFitsError(UserError):
    """Partitions were made with different tokenizers, models, thresholds or choices among their duplicates."""


def served(store: Store, asset: str, partitions: Sequence[str] | None = None) -> list[Manifest]:
    """The last passing manifests of a partitioned asset, in order of partition: all that exist, or those named.

    While a refit, or a text's move between partitions, has reached only some of them, they are given as they
    were before it. If one has been retired since then, they are refused.
    """
    refs = {str(node.partition): ref for node, ref in store.refs.all(asset).items()}
    current = {name: ref.current for name, ref in refs.items() if ref.current}
    for partition in partitions or ():
        if partition not in current:
            raise UserError(f"{asset} is not built for partition {partition!r}; {suggest(partition, list(current))}")
    manifests = [store.manifests.read(current[name]) for name in sorted(set(partitions or current))]
    try:
        require_one_fit(store, manifests)
        _require_served_once(store, manifests)
    except MixedFitsError:
        for earlier in _earlier_moments({name: refs[name] for name in partitions or refs}):
            with suppress(MixedFitsError, LostManifestError):
                if earlier and earlier.keys() >= set(partitions or ()):
                    manifests = [store.manifests.read(earlier[name]) for name in sorted(earlier)]
                    require_one_fit(store, manifests)
                    _require_served_once(store, manifests)
                    return manifests
        raise
    return manifests


def _earlier_moments(refs: Mapping[str, Ref]) -> Iterator[dict[str, str]]:
    """What was current in each partition before each change, going back in time as far as the last retirement.

    Before that, the retired partition was served, and the others may have dropped their copies of its texts.
    """
    stacks = {name: [None, *(manifest_id for _, manifest_id in ref.changes)] for name, ref in refs.items()}
    for _, changed in sorted(((when, name) for name, ref in refs.items() for when, _ in ref.changes), reverse=True):
        if not stacks[changed].pop():
            return
        yield {name: manifest_id for name, stack in stacks.items() if (manifest_id := stack[-1])}


def is_retired(store: Store, manifest: Manifest) -> bool:
    """Whether its partition has left the config, or been withdrawn for a leak, since this was last served."""
    changes = store.refs.get(Node(manifest.asset, manifest.partition)).changes
    return None in takewhile(lambda id_: id_ != manifest.id, (id_ for _, id_ in reversed(changes)))


def require_one_fit(store: Store, manifests: Sequence[Manifest]) -> None:
    # Nothing with partitions is fitted. A release says so, which spares a download of those manifests.
    partitioned = {node.asset for node, _ in store.release.manifests if node.partition} if store.release else ()
    users: dict[str, dict[str, Manifest]] = {}
    for manifest in manifests:
        for asset, manifest_id in manifest.recipe.inputs.items():
            users.setdefault(asset, {})[manifest_id] = manifest
    for asset, by_id in users.items():
        if len(by_id) == 1 or asset in partitioned or not store.manifests.read(next(iter(by_id))).is_fitted:
            continue
        by_version = {store.manifests.read(manifest_id).data_version: user for manifest_id, user in by_id.items()}
        if len(by_version) > 1:
            first, second, *_ = by_version.values()
            raise MixedFitsError(
                f"{first.asset} of {first.partition!r} and {second.partition!r} come from different versions of "
                f"{asset}, and cannot be read together. Run `data-assets build --select {first.asset}`."
            )


def _require_served_once(store: Store, manifests: Sequence[Manifest]) -> None:
    """Partitions that share texts must come from selections that stood together."""
    searches = [when for when, _ in store.refs.get(Node("duplicates")).changes if when]  # None in a release.
    spans = {}
    for manifest in manifests if searches else ():
        used = store.manifests.lineage(manifest).get("selection")
        if used and used is not manifest:
            spans[manifest.partition] = _span(store, used, searches)
    for key, (start, end, others) in spans.items():
        for other in others & spans.keys():
            if start >= spans[other][1] or spans[other][0] >= end:
                raise MixedFitsError(
                    f"{manifests[0].asset} of {key!r} and {other!r} would have some texts twice or not at all, and "
                    f"cannot be read together. Run `data-assets build --select {manifests[0].asset}`."
                )


def _span(store: Store, used: Manifest, searches: Sequence[float]) -> tuple[float, float, set[str]]:
    """After which search for duplicates a selection's data came and went, and whom it or a later one relies on."""
    start, end, others = 0.0, math.inf, set(used.report.get("relies_on", ()))
    changes = store.refs.get(Node(used.asset, used.partition)).changes
    place = max((index for index, (_, id_) in enumerate(changes) if id_ == used.id), default=None)
    if place is None:
        return start, end, others

    def read(manifest_id: str | None) -> Manifest | None:
        with suppress(LostManifestError):
            return store.manifests.read(manifest_id) if manifest_id else None
        return None

    for when, manifest_id in changes[place + 1 :]:
        later = read(manifest_id)
        others.update(later.report.get("relies_on", ()) if later else ())
        if not later or later.data_version != used.data_version:
            end = min(end, bisect(searches, when))
    for when, manifest_id in reversed(changes[: place + 1]):
        if not (earlier := read(manifest_id)) or earlier.data_version != used.data_version:
            break
        start = bisect(searches, when)
    return start, end, others


class Lease:
    """A claim on manifests and their inputs. It holds until it is garbage or the process ends.

    It needs no write access, and is taken anew when unpickled.
    """

    def __init__(self, manifest_paths: Iterable[Path]) -> None:
        self._paths = list(dict.fromkeys(manifest_paths))  # Pushed manifests share a file.
        make_room_for(len(self._paths))
        for path in self._paths:
            descriptor = os.open(path, os.O_RDONLY)
            weakref.finalize(self, os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_SH)

    def __reduce__(self) -> tuple[type["Lease"], tuple[list[Path]]]:
        return Lease, (self._paths,)


def make_room_for(descriptors: int) -> None:
    """Each lease and each cached block takes one, and a thousand partitions would use up the usual allowance."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 < soft < (wanted := 1024 + 4 * descriptors):
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))


def is_leased(manifest_path: Path) -> bool:
    with manifest_path.open("r+b") as stream:
        try:
            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
