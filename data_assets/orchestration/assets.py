"""One Dagster asset for each stage. Materializing it has the engine bring it, and what it needs, up to date."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import dagster as dg

from data_assets.errors import TransientError
from data_assets.orchestration.columns import asset_key, column_schema
from data_assets.orchestration.events import Event, Reporter, code_version
from data_assets.orchestration.metadata import table
from data_assets.orchestration.partitions import PARTITIONS
from data_assets.orchestration.steps import GPU_POOL, Engine, find_partitions, raise_failures, step_errors
from data_assets.pipeline.project import Project
from data_assets.store.durable import write_atomically
from data_assets.store.refs import Node
from data_assets.store.snapshots import kind_of

_RETRAIN = "Fit it again, on the data as it is now. All that is made from it then changes."


def step_name(asset: str) -> str:
    """Dagster's names allow fewer characters than a tokenizer's."""
    return asset.replace("/", "__").replace("-", "_dash_").replace(".", "_dot_")


def define_asset(project: Project, asset: str) -> dg.AssetsDefinition:
    stage, key, fitted = project.stages[asset], asset_key(asset), project.is_fitted(asset)
    partitions = None if fitted else PARTITIONS
    spec = dg.AssetSpec(
        key,
        description=stage.description,
        group_name="training_data",  # The UI opens with every group folded, unless there is just one.
        deps=[asset_key(upstream) for upstream in stage.upstream],
        kinds={kind_of(asset)} if "/" in asset else None,  # The graph labels `shards/bpe` only as `bpe`.
        partitions_def=partitions,
        skippable=not fitted,  # See `_backfill`.
        code_version=code_version(project, asset),
        metadata={"dagster/column_schema": column_schema(asset)} | (_sources(project) if asset == "raw" else {}),
    )
    checks = [
        dg.AssetCheckSpec(
            check.name, asset=key, description=check.description, blocking=check.blocking, partitions_def=partitions
        )
        for check in project.checks[asset]
    ]

    # As the step cannot be subset, the UI offers no way to run its checks without it.
    @dg.multi_asset(
        name=step_name(asset),
        specs=[spec],
        check_specs=checks,
        config_schema={"retrain": dg.Field(bool, default_value=False, description=_RETRAIN)} if fitted else None,
        pool=GPU_POOL if stage.uses_gpu else None,
        backfill_policy=None if fitted else dg.BackfillPolicy.single_run(),
    )
    def materialize(context: dg.AssetExecutionContext, engine: dg.ResourceParam[Engine]) -> Iterator[Any]:
        with step_errors(context.retry_number):
            if fitted or context.has_partition_key:
                yield from _materialize(context, engine, Node(asset, None if fitted else context.partition_key))
            else:
                yield from _backfill(context, engine)
                yield from (dg.Output(None, name) for name in context.assets_def.check_specs_by_output_name)

    return materialize


def _sources(project: Project) -> dict[str, Any]:
    rows = [
        {"source": name, "language": source.language or "", "domain": source.domain or ""}
        for name, source in project.config.sources.items()
    ]
    return {"sources": table(rows)}


def _materialize(
    context: dg.AssetExecutionContext, engine: Engine, node: Node
) -> Iterator[Event | dg.MaterializeResult[None]]:
    project, partitions = engine.project(), [node.partition] if node.partition else []
    find_partitions(context, project, partitions)
    targets = project.nodes([node.asset], partitions)
    _retrain_if_asked(context, project, targets)
    reporter = Reporter(project, context.instance)
    outcomes = yield from engine.build(context, project, reporter, targets, own=node)
    own = outcomes[node]
    if own.state.manifest and (own.effort or own.state.condition == "fresh"):
        # If a blocking check failed, Dagster fails the step itself.
        checks = {key.name for key in context.selected_asset_check_keys}
        yield from reporter.result(own, own.state.manifest, checks)
        yield from reporter.finish()
    else:
        yield from reporter.finish()
        raise_failures(outcomes.values())


def _backfill(context: dg.AssetExecutionContext, engine: Engine) -> Iterator[Event]:
    """A run over many partitions. Dagster would give them all one data version, so the step has no result of its own.

    Dagster skips the steps that follow one with no result. So the first step builds and reports all the run's assets.
    """
    if engine.has_backfilled:
        return
    project, selected = engine.project(), context.job_def.asset_layer.selected_asset_keys
    find_partitions(context, project, context.partition_keys)
    targets = project.nodes([asset for asset in project.stages if asset_key(asset) in selected], context.partition_keys)
    _retrain_if_asked(context, project, targets)
    reporter = Reporter(project, context.instance, awaited=targets)
    outcomes = yield from engine.build(context, project, reporter, targets)
    yield from reporter.finish()
    # Only a passing fault is retried, so after any other end the run's other first steps have nothing left to do.
    engine.has_backfilled = not any(isinstance(outcome.state.error, TransientError) for outcome in outcomes.values())
    raise_failures(outcomes.values())


def _retrain_if_asked(context: dg.AssetExecutionContext, project: Project, targets: Sequence[Node]) -> None:
    """A retried step and a re-executed run belong to the first request, and must not shift the ids again."""
    steps = context.get_step_execution_context().resolved_run_config.ops
    for node in targets:
        if not node.partition and steps[step_name(node.asset)].config["retrain"]:
            request = f"{context.run.root_run_id or context.run.run_id}.{step_name(node.asset)}"
            if not (mark := Path(context.instance.root_directory, "retrained", request)).exists():
                write_atomically(mark, str(project.request_retraining(node)).encode())
            project.retrains[node] = int(mark.read_bytes())
