"""What `workspace.yaml` and `data-assets ui` load: `$DATA_ASSETS_CONFIG`, or `./data_assets.yaml`, or else the demo."""

import os
from pathlib import Path

import dagster as dg

from data_assets.cli.demo_project import write_demo_project
from data_assets.cli.environment import silence_telemetry
from data_assets.config.project import CONFIG_NAME
from data_assets.orchestration.home import CONFIG_VARIABLE
from data_assets.orchestration.project_definitions import definitions_for


@dg.definitions
def defs() -> dg.Definitions:
    silence_telemetry()
    if named := os.environ.get(CONFIG_VARIABLE):
        return definitions_for(Path(named))
    return definitions_for(Path(CONFIG_NAME) if Path(CONFIG_NAME).exists() else write_demo_project(Path("demo")))
