"""Saying when what a reader is given is not what a build would give now."""

import inspect
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile

from data_assets.mixtures.report import MixtureReport
from data_assets.mixtures.weights import has_weight
from data_assets.store.layout import Store
from data_assets.store.manifests import Manifest
from data_assets.store.refs import Node
from data_assets.terminal import printable

# Planning looks at every source file and may hash it. Beyond these, a training job is not kept waiting for that.
_MOST_FILES = 5_000
_MOST_BYTES = 2_000_000_000

Changes = Callable[[Sequence[Manifest], bool], Iterator[str]]  # What a project's config and sources would change.


class OutdatedWarning(UserWarning):
    """The data being served passed its checks, but its sources, settings or inputs have changed since."""


def warn_if_outdated(
    store: Store, changes: Changes | None, manifests: Sequence[Manifest], *, whole: bool = False
) -> None:
    if message := outdated(store, changes, manifests, whole=whole):
        callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(inspect.currentframe()))
        own = len(list(takewhile(lambda module: module.startswith("data_assets."), callers)))
        warnings.warn(printable(message), OutdatedWarning, stacklevel=own + 1)


def outdated(
    store: Store, changes: Changes | None, manifests: Sequence[Manifest], *, whole: bool = False
) -> str | None:
    """One message on one asset's manifests, or None if they are fresh. With `whole`, no partition may be missing."""
    if not manifests or store.release:
        return None
    # An asset with no partition is as fresh as the partitions that it was made from.
    across = [store.manifests.read(id_) for m in manifests for name, id_ in m.recipe.inputs.items() if "[" in name]
    lineages = [store.manifests.lineage(manifest) for manifest in [*manifests, *across]]
    reason = next(_by_refs(store, lineages, whole), None)
    sources = [file for lineage in lineages if "raw" in lineage for file in lineage["raw"].sources]
    if not reason and changes and len(sources) <= _MOST_FILES and sum(f.size for f in sources) <= _MOST_BYTES:
        reason = next(changes(manifests, whole), None)
    return reason and (
        f"{manifests[0].asset} is outdated ({reason}), so its last passing build is served. "
        "Run `data-assets build` to update it."
    )


def _by_refs(store: Store, lineages: Sequence[dict[str, Manifest]], whole: bool) -> Iterator[str]:
    used = {Node(m.asset, m.partition): m.id for lineage in lineages for m in lineage.values()}
    for node, manifest_id in used.items():
        ref = store.refs.get(node)
        if ref.current != manifest_id:
            yield f"{node} has changed"
        elif ref.failure or ref.latest != manifest_id:
            yield f"the last build of {node} failed"
    for node, ref in store.refs.all("raw").items() if whole else ():
        if node not in used and (ref.latest or ref.failure) and _would_read(lineages[0], str(node.partition)):
            yield f"it is not built for {node.partition}"


def _would_read(lineage: dict[str, Manifest], partition: str) -> bool:
    if (manifest := next(iter(lineage.values()))).asset.kind != "mixture":
        return True
    return has_weight(partition, (phase.weights for phase in manifest.typed_report(MixtureReport).phases))
