"""A node's verdicts: from what its units found, from its counts, and from queries over its finished parts."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from data_assets.pipeline.context import Context, Effort
from data_assets.pipeline.work import Task, Unit, checks_digest, find
from data_assets.quality.check import HELD_OUT, Check
from data_assets.quality.scoping import scoped
from data_assets.store.hashing import digest
from data_assets.store.manifests import LostManifestError, Part, Verdict
from data_assets.store.objects import File
from data_assets.store.refs import Node
from data_assets.store.view_names import tables_in

Files = Mapping[str, Sequence[File]]


def judge(context: Context, parts: Sequence[Part], counts: Mapping[str, int]) -> list[Verdict]:
    facts = _facts(context, parts, counts)
    checks = [check.bound(context.facts if check.scope == "chunk" else facts) for check in context.checks]
    units = []
    if whole := [check for check in checks if check.needs_query(facts)]:
        units.append(_unit(context.node, whole, _files_by_role(context, parts)))
    found = [*parts, *replace(context, effort=Effort()).run(units, checked=False)]
    return [
        replace(check, sql=scoped(check.sql, context.node)).judge(
            [part.findings[check.name] for part in found if check.name in part.findings], facts
        )
        for check in checks
    ]


def _facts(context: Context, parts: Sequence[Part], counts: Mapping[str, int]) -> dict[str, Any]:
    documents = counts.get("documents", 0)
    derived: dict[str, int | None] = {
        "all documents": documents + counts.get("dropped", 0),
        HELD_OUT: documents - counts.get("documents:train", 0),
    }
    if any(check.gauge and check.gauge.historic for check in context.checks):
        derived["earlier_bytes"] = _earlier_bytes(context, parts)
    return {"documents": 0, "rows": 0} | context.facts | dict(counts) | derived


def _earlier_bytes(context: Context, parts: Sequence[Part]) -> int | None:
    """The size of the last version that was served and held other data, so that a repeated build finds the same."""
    ref, files = context.store.refs.get(context.node), [part.files for part in parts]
    with suppress(LostManifestError):
        for manifest_id in filter(None, [ref.current, *sorted(ref.history, key=ref.history.__getitem__)[::-1]]):
            manifest = context.store.manifests.read(manifest_id)
            if [part.files for part in manifest.parts] != files:
                return manifest.counts.get("bytes")
    return None


def _files_by_role(context: Context, parts: Sequence[Part]) -> Files:
    """The files of this node and of all it was made from. Of two assets with one role, the nearer counts."""
    lineage = [m for source in context.inputs.values() for m in context.store.manifests.lineage(source).values()]
    files: dict[str, list[File]] = {}
    for listed in [parts, *(manifest.parts for manifest in lineage)]:
        for role in {role for part in listed for role in part.files} - files.keys():
            files[role] = [part.files[role] for part in listed if role in part.files]
    return files


def _unit(node: Node, checks: Sequence[Check], files: Files) -> Unit:
    roles = {origin.role for check in checks for origin in tables_in(check.sql).values()}
    read = {role: listed for role, listed in files.items() if role in roles}
    return Unit(digest(node, checks_digest(checks), read), partial(_find, node, checks, read))


def _find(node: Node, checks: Sequence[Check], files: Files, task: Task) -> list[Part]:
    return [Part(findings=find(task.store, node, checks, files))]
