"""All that Dagster loads for one project."""

import warnings
from pathlib import Path

import dagster as dg

from data_assets.orchestration.assets import define_asset
from data_assets.orchestration.partitions import sync_partitions
from data_assets.pipeline.project import Project


def definitions_for(config_file: Path) -> dg.Definitions:
    warnings.filterwarnings("ignore", "Specifying a partitions_def on an AssetCheckSpec", dg.PreviewWarning)
    project = Project(config_file)

    @dg.sensor(default_status=dg.DefaultSensorStatus.RUNNING)
    def partitions(context: dg.SensorEvaluationContext) -> None:
        sync_partitions(context.instance, Project(config_file))

    return dg.Definitions(
        assets=[define_asset(project, asset) for asset in project.stages],
        jobs=[dg.define_asset_job("all_assets", description="Brings every asset up to date for one partition.")],
        sensors=[partitions],
        executor=dg.in_process_executor,  # The engine has its own workers.
    )
