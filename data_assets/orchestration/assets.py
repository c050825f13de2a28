"""A project's assets as one subsettable multi-asset. Materializing any of them also builds what they need."""

from collections.abc import Iterable, Iterator
from typing import Any

import dagster as dg
from pydantic import Field

from data_assets.engine.project import Project
from data_assets.errors import UserError
from data_assets.orchestration import runs
from data_assets.orchestration.events import DATA_VERSION, Reporter, checks_of, code_version, column_schema
from data_assets.orchestration.names import GPU_POOL, PARTITION_TAG, RANGE_TAGS, Names
from data_assets.store.durable import write_atomically
from data_assets.store.hashing import digest
from data_assets.store.refs import Node

GROUP = "training_data"  # The UI opens with every group folded, unless there is just one.


class BuildConfig(dg.Config):
    retrain: bool = Field(False, description="Fit the selected tokenizers and models again, on today's data.")


def define_assets(names: Names, project: Project) -> dg.AssetsDefinition:
    keys = names.keys(project)
    specs = [
        dg.AssetSpec(
            keys[name],
            description=asset.description,
            group_name=names.of(GROUP),
            deps=[*map(keys.__getitem__, asset.upstream), *map(dg.AssetKey.from_user_string, asset.external)],
            partitions_def=names.partitions if asset.scope == "partition" else None,
            skippable=True,
            code_version=code_version(asset),
            metadata={"dagster/column_schema": column_schema(asset), "name in commands": str(name)},
        )
        for name, asset in project.assets.items()
    ]
    checks = [
        dg.AssetCheckSpec(check.name, asset=key, description=check.description, blocking=check.blocking)
        for asset, key in keys.items()
        for check in checks_of(project, asset)
    ]

    @dg.multi_asset(
        name=names.of("build_assets"),
        specs=specs,
        check_specs=checks,
        can_subset=True,
        pool=GPU_POOL if any(asset.uses_gpu for asset in project.assets.values()) else None,
        backfill_policy=dg.BackfillPolicy.single_run(),
    )
    def materialize(context: dg.AssetExecutionContext, config: BuildConfig) -> Iterator[Any]:
        with runs.step(context, names) as project:
            assets = [asset for asset, key in keys.items() if key in context.selected_asset_keys]
            partitions = _partitions(context, names, project) if any(map(project.is_partitioned, assets)) else []
            runs.find_partitions(context, names, project, partitions)
            targets = project.nodes(assets, partitions) if assets else []
            for node in targets:
                if config.retrain and project.is_fitted(node.asset):
                    _request_retraining(context, project, node)
            checked = {key.asset_key for key in context.selected_asset_check_keys}
            events = runs.report(
                Reporter(names, project, context.instance),
                project,
                runs.build(context, project, targets),
                set(targets),
                [asset for asset, key in keys.items() if key in checked],
            )
            yield from _with_outputs(context, keys.values(), events) if _shares_run(context) else events

    return materialize


def _partitions(context: dg.AssetExecutionContext, names: Names, project: Project) -> list[str]:
    chosen = [context.run.tags[name] for name in (PARTITION_TAG, *RANGE_TAGS) if name in context.run.tags]
    if chosen and all(context.instance.has_dynamic_partition(names.of("partition"), key) for key in chosen):
        chosen = list(context.partition_keys)
    for key in sorted(set(chosen).difference(project.partitions)):
        names.sync_partitions(context.instance, project)
        raise UserError(
            f"there is no partition {key!r}. Partitions are not added in Dagster: each comes from a source in "
            f"{project.config.file}, so add one there."
        )
    return chosen


def _request_retraining(context: dg.AssetExecutionContext, project: Project, node: Node) -> None:
    """A retried step and a re-executed run belong to the first request, and must not shift the ids again."""
    request = digest(context.run.root_run_id or context.run.run_id, node)
    if not (mark := project.store.dagster_home / "retrained" / request).exists():
        write_atomically(mark, str(project.request_retraining(node)).encode())
    project.retrains[node] = int(mark.read_bytes())


def _shares_run(context: dg.AssetExecutionContext) -> bool:
    selected = context.job_def.asset_layer.selected_asset_keys
    return not selected <= context.selected_asset_keys


def _with_outputs(
    context: dg.AssetExecutionContext, order: Iterable[dg.AssetKey], events: Iterator[Any]
) -> Iterator[Any]:
    """The user's own steps in this run start only after outputs.

    An output stands for all the run's partitions, with one data version. So it is given only when all has succeeded,
    and only where something may wait for it.
    """
    held: list[Any] = []
    try:
        for event in events:
            held.append(event)
    except UserError:
        yield from held
        raise
    built = [event for event in held if isinstance(event, dg.AssetMaterialization)]
    for key in order:
        own = {event.partition: event for event in built if event.asset_key == key}
        if key in context.selected_asset_keys:
            partitions = [None] if None in own else context.partition_keys if context.run.is_partitioned else own
            awaited = [own.pop(partition) for partition in list(partitions)]
            yield from own.values()
            for event in awaited[:-1]:
                context.add_asset_metadata(event.metadata, key, event.partition)
            versions = [(event.tags or {})[DATA_VERSION] for event in awaited]
            version = dg.DataVersion(versions[0] if len(versions) == 1 else digest(versions))
            yield dg.MaterializeResult(asset_key=key, metadata=awaited[-1].metadata, data_version=version)
        else:
            yield from own.values()
    yield from (event for event in held if isinstance(event, dg.AssetCheckEvaluation))
    for name, spec in context.assets_def.check_specs_by_output_name.items():
        if spec.blocking and spec.key in context.selected_asset_check_keys:
            yield dg.Output(None, name)
