"""All that Dagster loads for one project."""

import warnings
from pathlib import Path

import dagster as dg

from data_assets.orchestration.assets import define_asset
from data_assets.orchestration.jobs import daily_poll, poll_remote_sources, retraining_job, update_job
from data_assets.orchestration.sensors import change_sensor, upkeep_sensor
from data_assets.orchestration.steps import engine_resource
from data_assets.pipeline.project import Project


def definitions_for(config_file: Path) -> dg.Definitions:
    warnings.filterwarnings("ignore", "Specifying a partitions_def on an AssetCheckSpec", dg.PreviewWarning)
    project = Project(config_file)
    config_file = project.config.file
    return dg.Definitions(
        assets=[define_asset(project, asset) for asset in project.stages],
        jobs=[
            update_job(project),
            dg.define_asset_job(
                "all_assets", description="Brings every asset up to date for the partitions that you choose."
            ),
            *map(retraining_job, filter(project.is_fitted, project.stages)),
            poll_remote_sources,
        ],
        sensors=[change_sensor(config_file), upkeep_sensor(project)],
        schedules=[daily_poll],
        resources={"engine": engine_resource(config_file)},
        executor=dg.in_process_executor,  # The engine has its own workers.
    )
