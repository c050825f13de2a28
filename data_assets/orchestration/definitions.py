"""All that Dagster loads for one project, and the means to use it among a team's own definitions."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dagster as dg
from pydantic import Field

from data_assets import open_store
from data_assets.engine.project import Project
from data_assets.errors import TransientError, UserError, suggest
from data_assets.orchestration import runs
from data_assets.orchestration.assets import define_assets
from data_assets.orchestration.events import Reporter
from data_assets.orchestration.names import GPU_POOL, Names
from data_assets.orchestration.sensors import SENSOR_TAG, change_sensor, upkeep_sensor
from data_assets.sources.discovery import refresh_remote
from data_assets.store.refs import Node

if TYPE_CHECKING:
    from data_assets.loading.reader import StoreReader


def build_definitions(
    config: str | os.PathLike[str] = "data_assets.yaml", key_prefix: str | Sequence[str] | None = None
) -> dg.Definitions:
    """The project's assets, checks, jobs, sensors and schedule. Projects in one instance each need a `key_prefix`."""
    prefix = key_prefix.split("/") if isinstance(key_prefix, str) else list(key_prefix or ())
    names = Names(Path(config).absolute(), prefix)
    project = names.project()
    keys, poll = names.keys(project), _poll_job(names)

    def asset_job(name: str, assets: Sequence[str], description: str, config: Any = None) -> Any:
        selection = [keys[asset] for asset in assets]  # The engine has its own workers, so a step needs no process.
        return dg.define_asset_job(name, selection, config, description, executor_def=dg.in_process_executor)

    jobs = [
        _update_job(names, project),
        asset_job(names.of("all_assets"), list(keys), "Brings every asset up to date in the partitions you choose."),
        *(
            asset_job(
                names.retraining_job(keys[asset]),
                [asset],
                f"Fits `{asset}` again, on the data as it is now. All that is made from it is then outdated.",
                {"ops": {names.of("build_assets"): {"config": {"retrain": True}}}},
            )
            for asset in filter(project.is_fitted, project.assets)
        ),
        poll,
    ]
    daily = dg.ScheduleDefinition(
        name=names.of("poll_remote_sources_daily"),
        job=poll,
        cron_schedule="0 3 * * *",
        description="Looks for new revisions of remote sources, which the sensor then downloads: maybe terabytes.",
        default_status=dg.DefaultScheduleStatus.STOPPED,
    )
    return dg.Definitions(
        assets=[define_assets(names, project)],
        jobs=jobs,
        sensors=[change_sensor(names, project, jobs[:2]), upkeep_sensor(names, project)],
        schedules=[daily],
    )


class DataAssetsComponent(dg.Component, dg.Model, dg.Resolvable):
    """A data-assets project: language-model training data, from the sources in its config file."""

    config: str = Field("data_assets.yaml", description="The config file, from this component's folder.")
    key_prefix: str | None = Field(None, description="Starts the keys of its assets, and the names of its jobs.")

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        return build_definitions(context.path / self.config, self.key_prefix)


class StoreResource(dg.ConfigurableResource[Any]):
    """Gives assets downstream of a project its data."""

    config: str = Field("data_assets.yaml", description="The project's config file, or its store's folder.")

    def open(self) -> "StoreReader":
        """As `data_assets.open_store`."""
        return open_store(self.config)


class UpdateConfig(dg.Config):
    only: list[str] | None = Field(None, description="Such as shards/bpe[python]. By default, everything.")


def _update_job(names: Names, loaded: Project) -> dg.JobDefinition:
    @dg.op(name=names.of("build"), out={}, pool=GPU_POOL if any(a.uses_gpu for a in loaded.assets.values()) else None)
    def build(context: dg.OpExecutionContext, config: UpdateConfig) -> Iterator[runs.Event]:
        with runs.step(context, names) as project:
            batches = runs.build(context, project, _targets(context, names, project, config.only))
            yield from runs.report(Reporter(names, project, context.instance), project, batches)

    description = "What `data-assets build` does: every outdated asset and partition, in one run."

    @dg.job(name=names.of("update"), description=description, executor_def=dg.in_process_executor)
    def update() -> None:
        build()

    return update


def _targets(context: dg.OpExecutionContext, names: Names, project: Project, only: Sequence[str] | None) -> list[Node]:
    if only is None:
        runs.find_partitions(context, names, project)
        return project.nodes()
    nodes = {str(node): node for node in project.nodes()}
    unknown = [name for name in only if name not in nodes]
    if unknown and SENSOR_TAG not in context.run.tags:  # What a sensor saw may have left the project since.
        raise UserError(f"there is no {unknown[0]!r}; {suggest(unknown[0], list(nodes))}")
    if wanted := {nodes[name] for name in only if name in nodes}:
        runs.find_partitions(context, names, project, sorted({node.partition for node in wanted if node.partition}))
    return [node for node in project.nodes() if node in wanted]  # One that stood for a whole source is gone by now.


def _poll_job(names: Names) -> dg.JobDefinition:
    @dg.op(name=names.of("ask_remote_sources"))
    def ask(context: dg.OpExecutionContext) -> None:
        with runs.step(context, names) as project:
            if silent := refresh_remote(project):
                raise TransientError("\n".join(f"{source}: {why}" for source, why in silent.items()))

    description = "Asks remote sources for new revisions. The next build downloads them."

    @dg.job(name=names.of("poll_remote_sources"), description=description, executor_def=dg.in_process_executor)
    def poll() -> None:
        ask()

    return poll
