"""One Dagster asset for each stage. Materializing it has the engine bring it, and what it needs, up to date."""

from collections.abc import Iterator
from pathlib import Path

import dagster as dg

from data_assets.orchestration.events import Event, asset_key, manifest_events, severity
from data_assets.orchestration.home import note_recorded
from data_assets.orchestration.metadata import check_metadata, materialization_metadata
from data_assets.orchestration.partitions import PARTITIONS
from data_assets.pipeline.build import Build, Outcome
from data_assets.pipeline.plan import make_plan
from data_assets.pipeline.project import Project
from data_assets.store.manifests import Manifest
from data_assets.store.refs import Node
from data_assets.store.snapshots import kind_of

_GROUPS = {"text": ("raw", "chunks", "selection"), "tokens": ("tokenizer", "shards", "structure")}


def define_asset(project: Project, asset: str) -> dg.AssetsDefinition:
    stage, key, config_file = project.stages[asset], asset_key(asset), project.config.file
    partitions = None if project.is_fitted(asset) else PARTITIONS

    @dg.asset(
        key=key,
        description=stage.description,
        group_name=next((group for group, kinds in _GROUPS.items() if kind_of(asset) in kinds), "bytes"),
        deps=[asset_key(upstream) for upstream in stage.upstream],
        partitions_def=partitions,
        check_specs=[
            dg.AssetCheckSpec(
                check.name, asset=key, description=check.description, blocking=check.blocking, partitions_def=partitions
            )
            for check in project.checks[asset]
        ],
    )
    def materialize(context: dg.AssetExecutionContext) -> Iterator[Event | dg.MaterializeResult[None]]:
        yield from _materialize(config_file, Node(asset, context.partition_key if partitions else None))

    return materialize


def _materialize(config_file: Path, node: Node) -> Iterator[Event | dg.MaterializeResult[None]]:
    project = Project(config_file)  # As the config is now, not as it was when the definitions were loaded.
    outcomes: dict[Node, Outcome] = {}
    with Build(project, make_plan(project, [node])) as build:
        for outcome in build:
            outcomes[outcome.node] = outcome
            if outcome.node != node and outcome.effort and outcome.state.manifest:
                yield from manifest_events(project, outcome.state.manifest, outcome.effort)
    own = outcomes[node]
    if not own.state.manifest or not (own.effort or own.state.condition == "fresh"):
        cause = outcomes[own.blocked_by or node]
        raise dg.Failure(f"{cause.node}: {cause.state.reason}")
    yield _result(project, own, own.state.manifest)
    note_recorded(project.store, [own.state.manifest.id])


def _result(project: Project, outcome: Outcome, manifest: Manifest) -> dg.MaterializeResult[None]:
    return dg.MaterializeResult(
        metadata=materialization_metadata(project, manifest, outcome.effort),
        data_version=dg.DataVersion(manifest.data_version),
        check_results=[
            dg.AssetCheckResult(
                check_name=verdict.name,
                passed=verdict.passed,
                severity=severity(verdict),
                description=verdict.detail,
                metadata=check_metadata(verdict),
            )
            for verdict in manifest.verdicts
        ],
    )
