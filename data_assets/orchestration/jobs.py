"""The jobs, and the schedule that polls remote sources."""

from collections.abc import Iterator, Sequence
from typing import Any

import dagster as dg
from pydantic import Field

from data_assets.config.section import suggest
from data_assets.errors import TransientError, UserError
from data_assets.orchestration.assets import step_name
from data_assets.orchestration.columns import asset_key
from data_assets.orchestration.events import Event, Reporter
from data_assets.orchestration.steps import GPU_POOL, Engine, find_partitions, raise_failures, step_errors
from data_assets.pipeline.discovery import refresh_remote
from data_assets.pipeline.project import Project
from data_assets.pipeline.retiring import retire_leftovers
from data_assets.store.refs import Node

SENSOR_TAG = "dagster/sensor_name"


class UpdateConfig(dg.Config):
    only: list[str] | None = Field(None, description="Such as shards/bpe[python]. By default, everything.")


def update_config(nodes: Sequence[str]) -> dict[str, Any]:
    return {"ops": {"build": {"config": {"only": list(nodes)}}}}


def nodes_of(run: dg.DagsterRun) -> list[str]:
    """What a run that `update_config` configured was to build."""
    config: Any = run.run_config
    return list(config["ops"]["build"]["config"]["only"])


def update_job(project: Project) -> dg.JobDefinition:
    @dg.op(out={}, pool=GPU_POOL if any(stage.uses_gpu for stage in project.stages.values()) else None)
    def build(
        context: dg.OpExecutionContext, config: UpdateConfig, engine: dg.ResourceParam[Engine]
    ) -> Iterator[Event]:
        with step_errors(context.retry_number):
            project = engine.project()
            targets = _targets(context, project, config.only)
            reporter = Reporter(project, context.instance)
            outcomes = yield from engine.build(context, project, reporter, targets)
            retire_leftovers(project)
            yield from reporter.finish()
            raise_failures(outcomes.values())

    @dg.job(description="What `data-assets build` does: every outdated asset and partition, in one run.")
    def update() -> None:
        build()

    return update


def _targets(context: dg.OpExecutionContext, project: Project, only: Sequence[str] | None) -> list[Node]:
    if only is None:
        find_partitions(context, project)
        return project.nodes()
    nodes = {str(node): node for node in project.nodes()}
    unknown = [name for name in only if name not in nodes]
    if unknown and SENSOR_TAG not in context.run.tags:  # What a sensor saw may have left the project since.
        raise UserError(f"there is no {unknown[0]!r}; {suggest(unknown[0], list(nodes))}")
    wanted = {nodes[name] for name in only if name in nodes}
    if wanted:
        find_partitions(context, project, sorted({node.partition for node in wanted if node.partition}))
    return [node for node in project.nodes() if node in wanted]  # One that stood for a whole source is gone by now.


def retraining_job(asset: str) -> Any:
    return dg.define_asset_job(
        f"retrain_{step_name(asset)}",
        [asset_key(asset)],
        config={"ops": {step_name(asset): {"config": {"retrain": True}}}},
        description=f"Fits `{asset}` again, on the data as it is now. All that is made from it is then outdated.",
    )


@dg.op
def ask_remote_sources(context: dg.OpExecutionContext, engine: dg.ResourceParam[Engine]) -> None:
    with step_errors(context.retry_number):
        if silent := refresh_remote(engine.project()):
            raise TransientError("\n".join(f"{source}: {why}" for source, why in silent.items()))


@dg.job(description="Asks remote sources for new revisions. The next build downloads them.")
def poll_remote_sources() -> None:
    ask_remote_sources()


daily_poll = dg.ScheduleDefinition(
    name="poll_remote_sources_daily",
    job_name=poll_remote_sources.name,
    cron_schedule="0 3 * * *",
    description="Looks for new revisions of remote sources, which the sensor then downloads: that may be terabytes.",
    default_status=dg.DefaultScheduleStatus.STOPPED,
)
