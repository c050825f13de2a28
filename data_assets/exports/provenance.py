"""The sections of a dataset card that say where the data came from: sources, recipe and funnel."""

import html
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath

import yaml

from data_assets.loading.snapshot import Snapshot
from data_assets.store.copies import public_settings
from data_assets.store.manifests import Manifest, total_counts

Lineage = Mapping[str, Manifest]
# Sources have their own table. Where a step does not apply, `partitions` is all the settings that it has.
_UNLISTED = ("path", "hub", "partitions")


def provenance(snapshot: Snapshot) -> list[str]:
    """Lines of Markdown, from the manifests alone."""
    lineages = [snapshot.store.manifests.lineage(manifest) for manifest in snapshot.manifests]
    release = [f"This is release {_text(snapshot.store.release.name)}.\n"] if snapshot.store.release else []
    return [*release, *_sources(lineages), *_recipe(lineages), *_funnel(lineages)]


def _text(value: object) -> str:
    """In a table's cell, as neither Markdown nor HTML."""
    return re.sub(r"[\\`*_\[\]|~$\x00-\x1f]", lambda match: f"&#{ord(match[0])};", html.escape(str(value)))


def _location(raw: Manifest) -> str:
    """A card is published, so it names no folder above a local source."""
    location = str(raw.report.get("location", ""))
    return PurePath(location).name if location.startswith(("/", "~", "..")) else location


def _sources(lineages: Sequence[Lineage]) -> Iterator[str]:
    yield "## Sources\n\n| Partition | Source | Revision | Files | Bytes |\n|---|---|---|---:|---:|"
    for raw in (lineage["raw"] for lineage in lineages):
        cells = " | ".join(map(_text, (raw.partition, _location(raw), raw.report.get("revision", ""))))
        yield f"| {cells} | {raw.counts.get('files', 0):,} | {raw.counts.get('bytes', 0):,} |"


def _in_order(lineage: Lineage) -> list[str]:
    """The assets that a document passes through, to its tokens."""
    steps = [asset for asset in reversed(list(lineage)) if asset.startswith("steps/")]
    later = [asset for asset in reversed(list(lineage)) if asset.startswith(("tokenizer/", "shards/"))]
    return ["raw", "chunks", *steps, "selection", *later]


def _recipe(lineages: Sequence[Lineage]) -> Iterator[str]:
    partitions = defaultdict(list)
    for lineage in lineages:
        recipe = {}
        for asset in _in_order(lineage):
            settings = public_settings(lineage[asset])
            if shown := {name: value for name, value in settings.items() if value and name not in _UNLISTED}:
                recipe[str(asset)] = shown
        partitions[yaml.safe_dump(recipe, sort_keys=False)].append(lineage["raw"].partition)
    yield "\n## Recipe\n\nThe settings of each stage, in order. Those that are not listed have their defaults."
    for recipe_text, names in partitions.items():
        yield f"\nFor {', '.join(map(_text, names))}:\n"
        yield from (f"    {line}" for line in recipe_text.splitlines())


def _funnel(lineages: Sequence[Lineage]) -> Iterator[str]:
    yield "\n## Funnel\n\nOver all splits of these partitions.\n"
    yield "| Stage | Documents left | Bytes of text left | Dropped | Reasons |\n|---|---:|---:|---:|---|"
    stages = dict.fromkeys(asset for lineage in lineages for asset in _in_order(lineage) if asset.startswith("steps/"))
    before: dict[str, int] = {}
    for asset in ("chunks", *stages, "selection"):
        counts = total_counts(lineage[asset] for lineage in lineages if asset in lineage)
        # A stage's counts of drops include those of the stages before it.
        new = {name: n - before.get(name, 0) for name, n in counts.items() if name.startswith("dropped:")}
        reasons = {name.partition(":")[2]: n for name, n in new.items() if n} | {"rejected": counts.get("rejects", 0)}
        listed = ", ".join(f"{_text(name)} {n:,}" for name, n in sorted(reasons.items(), key=lambda e: -e[1]) if n)
        left = f"{counts.get('documents', 0):,} | {counts.get('bytes', 0):,}"
        yield f"| {_text(asset)} | {left} | {sum(reasons.values()):,} | {listed} |"
        before = counts
