"""`build --sample`: the steps on a few documents, in a store that is thrown away."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from rich.filesize import decimal
from rich.text import Text

from data_assets.cli.display import console, table
from data_assets.config.project import Config, load_config
from data_assets.config.quality import Checks
from data_assets.curation.duplicates import Duplicates
from data_assets.curation.selection import Selection
from data_assets.curation.steps import Steps
from data_assets.engine.build import Build
from data_assets.engine.plan import make_plan
from data_assets.engine.project import Project
from data_assets.errors import UserError
from data_assets.machine import silence_telemetry
from data_assets.sources.chunks import Chunks
from data_assets.sources.discovery import discover
from data_assets.sources.partitions import known_partitions
from data_assets.sources.sampled_raw import SampledRaw
from data_assets.store.manifests import Manifest
from data_assets.terminal import printable

_KINDS = [SampledRaw, Chunks, Steps, Duplicates, Selection]
_EXCERPT = 200


def print_sample(config_file: Path, partitions: Sequence[str], size: int) -> None:
    silence_telemetry()
    with tempfile.TemporaryDirectory(prefix="data-assets-sample-") as store:
        project = Project(_sampled(load_config(config_file), store, size), _KINDS, known_partitions)
        discover(project, partitions=partitions)
        # In so few documents, a step may well keep none.
        project.checks = {name: [] for name in project.checks}
        with Build(project, make_plan(project, project.nodes([], partitions))) as build:
            states = {outcome.node: outcome.state for outcome in build}
        for partition in project.partitions_named(partitions):
            built = (states[node].manifest for node in project.nodes([], [partition])[1:] if node.partition)
            _print_funnel(project, [manifest for manifest in built if manifest])
    if failed := [f"{node}: {state.reason}" for node, state in states.items() if state.condition == "failed"]:
        raise UserError("\n".join(failed))


def _sampled(config: Config, store: str, size: int) -> Config:
    sources = {
        name: source.model_copy(update={"limit": min(source.limit or size, size)})
        for name, source in config.sources.items()
    }
    compute = config.compute.model_copy(update={"ray": None})  # A cluster could not see the store.
    return config.model_copy(update={"store": store, "sources": sources, "checks": Checks(), "compute": compute})


def _print_funnel(project: Project, manifests: Sequence[Manifest]) -> None:
    rows, lines = [], []
    for before, manifest in zip([None, *manifests], manifests, strict=False):
        asset = project.assets[manifest.asset]
        if isinstance(asset, Steps) and not asset.applies(str(manifest.partition)):
            continue
        counts, name = manifest.counts, manifest.asset.name or manifest.asset
        dropped = counts.get("dropped", 0) - (before.counts.get("dropped", 0) if before else 0)
        figures = [f"{n:,}" if n else "" for n in (dropped, counts.get("changed", 0))]
        rows.append([name, f"{counts.get('documents', 0):,}", decimal(counts.get("bytes", 0)), *figures])
        if isinstance(asset, Steps):
            reasons = manifest.breakdown("dropped")
            for example in asset.examples(manifest):
                what, text = str(example["what"]), str(example["text"])
                if what in reasons:
                    what, text = f"dropped {reasons[what]:,} as {what}", " ".join(text.split())[:_EXCERPT]
                lines.append(Text.assemble((f"{name}: {printable(what)}", "bold"), (f"  {example['id']}", "dim")))
                lines += [Text(f"    {line}") for line in printable(text).splitlines()]
    if manifests:
        headings = [str(manifests[0].partition), "documents out", "text out", "dropped", "changed"]
        console().print(*lines, "", table(headings, rows, numeric=headings[1:]), "", sep="\n", soft_wrap=False)
