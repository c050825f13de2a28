"""What `workspace.yaml` and `data-assets ui` load: `$DATA_ASSETS_CONFIG`, or `./data_assets.yaml`, or else the demo."""

import os
import textwrap
from collections.abc import Iterator
from pathlib import Path

import dagster as dg

from data_assets.cli.scaffolding import write_demo_project
from data_assets.config.project import CONFIG_NAME
from data_assets.dagster_home import CONFIG_VARIABLE
from data_assets.errors import UserError
from data_assets.machine import silence_telemetry
from data_assets.orchestration import build_definitions
from data_assets.orchestration.assets import GROUP


@dg.definitions
def defs() -> dg.Definitions:
    silence_telemetry()
    file = Path(os.environ.get(CONFIG_VARIABLE) or CONFIG_NAME)
    if CONFIG_VARIABLE not in os.environ and not file.exists():
        file = write_demo_project(Path("demo"))
    try:
        return dg.Definitions.merge(build_definitions(file), dg.Definitions(executor=dg.in_process_executor))
    except UserError as error:
        return _mistake(str(error))


def _mistake(message: str) -> dg.Definitions:
    """One red asset in place of the graph. A location that fails to load shows only a small icon, and a traceback."""
    key = dg.AssetKey("config_has_a_mistake")
    advice = "Nothing is built until it is mended. The store is as it was."

    @dg.asset(
        key=key,
        group_name=GROUP,
        description=f"{advice}\n\n{textwrap.indent(message, '    ')}",
        check_specs=[dg.AssetCheckSpec("valid", asset=key)],
    )
    def mistake() -> Iterator[dg.AssetCheckResult]:
        yield dg.AssetCheckResult(passed=False, metadata={"result": message})
        raise dg.Failure(message)

    @dg.sensor(default_status=dg.DefaultSensorStatus.RUNNING, description="Reports the mistake in the config.")
    def config_mistake(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        failed = [dg.AssetCheckEvaluation(key, "valid", False, {"result": message})] * (context.cursor != message)
        return dg.SensorResult(skip_reason=message, asset_events=[*failed], cursor=message)

    return dg.Definitions(assets=[mistake], sensors=[config_mistake])
