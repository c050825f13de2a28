"""What the UI shows of a materialization and of a check. Users' text goes only into plain text, tables and plots."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import dagster as dg

from data_assets.errors import UserError
from data_assets.orchestration.columns import column_lineage, column_schema
from data_assets.orchestration.plots import plots
from data_assets.pipeline.context import Effort
from data_assets.pipeline.partitions import source_of
from data_assets.pipeline.project import Project
from data_assets.store.manifests import Manifest, Verdict
from data_assets.store.snapshots import kind_of


def table(rows: Sequence[Mapping[str, str | int]]) -> dg.TableMetadataValue:
    return dg.MetadataValue.table([dg.TableRecord(row) for row in rows])


def materialization_metadata(project: Project, manifest: Manifest, effort: Effort | None) -> dict[str, Any]:
    counts = manifest.counts
    metadata: dict[str, Any] = {}
    with suppress(UserError, ValueError):  # A damaged file is for `verify` to report. It only loses its plot here.
        for name, plot in () if manifest.failures else plots(project.store, manifest):
            metadata[f"plot: {name}"] = dg.MetadataValue.md(plot)
    if manifest.partition:
        source = source_of(project.config, manifest.partition)
        metadata |= {name: value for name in ("language", "domain") if (value := getattr(source, name))}
        metadata["dagster/partition_row_count"] = counts.get("documents", counts.get("files", 0))
    metadata |= {name: value for name, value in manifest.report.items() if isinstance(value, str | int | float)}
    metadata |= {name: count for name, count in counts.items() if ":" not in name}
    metadata["stored bytes"] = manifest.stored_bytes
    metadata |= _ratios(manifest) | _breakdowns(manifest) | (_cost(effort) if effort else {})
    return metadata | {
        "dagster/column_schema": column_schema(manifest.asset),
        "dagster/column_lineage": column_lineage(project.stages[manifest.asset]),
        "dagster/uri": str(project.store.manifests.path(manifest.id)),
    }


def _ratios(manifest: Manifest) -> dict[str, float]:
    counts = manifest.counts
    if kind_of(manifest.asset) == "shards" and counts.get("tokens"):
        return {"bytes per token": round(counts["bytes"] / counts["tokens"], 3)}
    return {"mean patch size": round(counts["tokens"] / counts["patches"], 3)} if counts.get("patches") else {}


def _breakdowns(manifest: Manifest) -> dict[str, dg.TableMetadataValue]:
    """The counts whose names have two parts: documents by split, and dropped ones by reason."""
    groups: dict[str, dict[str, int]] = {}
    for key, count in manifest.counts.items():
        if ":" in key:
            name, group = key.split(":", 1)
            groups.setdefault(name, {})[group] = count
    tables = {}
    if reasons := groups.pop("dropped", None):
        examples = manifest.report.get("examples", {})
        tables["dropped by reason"] = table(
            [
                {"reason": reason, "documents": count, "examples": ", ".join(examples.get(reason, ()))}
                for reason, count in sorted(reasons.items(), key=lambda item: -item[1])
            ]
        )
    if len(splits := groups.get("documents", {})) > 1:
        by_split = {name: counts for name, counts in groups.items() if counts.keys() <= splits.keys()}
        tables["splits"] = table([{"split": s} | {name: c.get(s, 0) for name, c in by_split.items()} for s in splits])
    return tables


def _cost(effort: Effort) -> dict[str, float]:
    cost = {"seconds": round(effort.seconds, 2)}
    if effort.bytes_run:
        cost["MB per second"] = round(effort.bytes_run / effort.seconds / 1e6, 2)
    if units := effort.units_run + effort.units_reused:
        cost |= {"units of work": units, "percent reused": round(100 * effort.units_reused / units, 1)}
    return cost


def check_metadata(verdict: Verdict) -> dict[str, Any]:
    metadata: dict[str, Any] = {"result": verdict.detail}
    if verdict.examples:
        metadata["examples"] = table([{"row": example} for example in verdict.examples])
    return metadata | {"sql": verdict.sql}
