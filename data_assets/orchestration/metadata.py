"""What the UI shows of a materialization and of a check."""

from typing import Any

import dagster as dg

from data_assets.pipeline.context import Effort
from data_assets.pipeline.project import Project
from data_assets.store.manifests import Manifest, Verdict


def materialization_metadata(project: Project, manifest: Manifest, effort: Effort | None) -> dict[str, Any]:
    metadata: dict[str, Any] = dict(manifest.counts)
    if "documents" in manifest.counts:
        metadata["dagster/partition_row_count" if manifest.partition else "dagster/row_count"] = metadata["documents"]
    metadata["dagster/uri"] = str(project.store.manifests.path(manifest.id))
    if effort:
        metadata |= {"units run": effort.units_run, "units reused": effort.units_reused}
    return metadata


def check_metadata(verdict: Verdict) -> dict[str, Any]:
    return {"sql": dg.MetadataValue.text(verdict.sql), "examples": dg.MetadataValue.json(verdict.examples)}
