"""Saying when what a reader is given is not what a build would give now."""

import inspect
import traceback
import warnings
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path

from data_assets.errors import UserError
from data_assets.pipeline.plan import causes, make_plan
from data_assets.pipeline.project import Project
from data_assets.store.layout import Store
from data_assets.store.manifests import Manifest
from data_assets.store.refs import Node
from data_assets.terminal import printable

# Planning looks at every source file and may hash it. Beyond these, a training job is not kept waiting for that.
_MOST_FILES = 5_000
_MOST_BYTES = 2_000_000_000


class OutdatedWarning(UserWarning):
    """The data being served passed its checks, but its sources, settings or inputs have changed since."""


def warn_if_outdated(
    store: Store, config_file: Path | None, manifests: Sequence[Manifest], *, whole: bool = False
) -> None:
    if message := outdated(store, config_file, manifests, whole=whole):
        callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(inspect.currentframe()))
        own = len(list(takewhile(lambda module: module.startswith("data_assets."), callers)))
        warnings.warn(printable(message), OutdatedWarning, stacklevel=own + 1)


def outdated(
    store: Store, config_file: Path | None, manifests: Sequence[Manifest], *, whole: bool = False
) -> str | None:
    """One message on one asset's manifests, or None if they are fresh. With `whole`, no partition may be missing."""
    if not manifests:
        return None
    lineages = [store.manifests.lineage(manifest) for manifest in manifests]
    reason = next(_by_refs(store, lineages, whole), None)
    sources = [file for lineage in lineages for file in lineage["raw"].sources]
    if not reason and config_file and len(sources) <= _MOST_FILES and sum(f.size for f in sources) <= _MOST_BYTES:
        reason = next(_by_plan(config_file, manifests, whole), None)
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
        if node not in used and (ref.latest or ref.failure):
            yield f"it is not built for {node.partition}"


def _by_plan(config_file: Path, manifests: Sequence[Manifest], whole: bool) -> Iterator[str]:
    try:
        project = Project(config_file)
        partitions = [] if whole else [str(manifest.partition) for manifest in manifests]
        plan = make_plan(project, project.nodes([manifests[0].asset], partitions))
    except (UserError, OSError) as error:
        yield str(error)
        return
    yield from (f"{m.partition} has left the config" for m in manifests if m.partition not in project.partitions)
    for node in causes(plan, project):
        if not ((state := plan.states[node]).error and _reads_outside(state.manifest)):
            yield f"{node}: {state.reason.splitlines()[0]}"


def _reads_outside(manifest: Manifest | None) -> bool:
    """Whether it was built from files outside the store. A training machine often has the store and not those."""
    return manifest is not None and (manifest.partition is not None or "folder" in manifest.report)
