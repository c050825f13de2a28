"""A manifest as Dagster events, for a node that is not the running step's own asset."""

from collections.abc import Iterator

import dagster as dg

from data_assets.orchestration.home import note_recorded
from data_assets.orchestration.metadata import check_metadata, materialization_metadata
from data_assets.pipeline.context import Effort
from data_assets.pipeline.project import Project
from data_assets.store.manifests import Manifest, Verdict

Event = dg.AssetMaterialization | dg.AssetCheckEvaluation


def asset_key(asset: str) -> dg.AssetKey:
    return dg.AssetKey(asset.split("/"))


def severity(verdict: Verdict) -> dg.AssetCheckSeverity:
    return dg.AssetCheckSeverity.ERROR if verdict.blocking else dg.AssetCheckSeverity.WARN


def manifest_events(project: Project, manifest: Manifest, effort: Effort | None) -> Iterator[Event]:
    key = asset_key(manifest.asset)
    yield dg.AssetMaterialization(
        key,
        partition=manifest.partition,
        metadata=materialization_metadata(project, manifest, effort),
        tags={"dagster/data_version": manifest.data_version, "dagster/data_version_is_user_provided": "true"},
    )
    for verdict in manifest.verdicts:
        yield dg.AssetCheckEvaluation(
            key,
            verdict.name,
            verdict.passed,
            check_metadata(verdict),
            severity=severity(verdict),
            description=verdict.detail,
            partition=manifest.partition,
        )
    note_recorded(project.store, [manifest.id])
