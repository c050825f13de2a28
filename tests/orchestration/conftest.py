from unittest import mock

import dagster as dg
import pytest

from data_assets.orchestration.opening import open_instance
from data_assets.orchestration.project_definitions import definitions_for
from tests.support.workspace import InProcessWorkers

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def failure_text(result):
    return "\n".join(event.step_failure_data.error.to_string() for event in result.get_step_failure_events())


class Deployment:
    """A workspace's definitions on its own instance, driven as the daemon and the UI drive them."""

    def __init__(self, workspace, instance):
        self.workspace, self.instance = workspace, instance
        self.cursor = None

    @property
    def definitions(self):
        return definitions_for(self.workspace.file)

    def run(self, job, run_config=None, **options):
        job = self.definitions.resolve_job_def(job)
        run_config = (run_config or job.run_config or {}) | QUIET
        result = job.execute_in_process(run_config, instance=self.instance, raise_on_error=False, **options)
        print(failure_text(result))  # Shown if the test fails.
        return result

    def materialize(self, asset, partition=None):
        return self.run("all_assets", asset_selection=[dg.AssetKey(asset.split("/"))], partition_key=partition)

    def backfill(self, assets, first, last, run_config=None):
        keys = [dg.AssetKey(asset.split("/")) for asset in assets] or None
        tags = {"dagster/asset_partition_range_start": first, "dagster/asset_partition_range_end": last}
        return self.run("all_assets", run_config, asset_selection=keys, tags=tags)

    def tick(self, sensor="build_changes"):
        context = dg.build_sensor_context(instance=self.instance, cursor=self.cursor)
        result = self.definitions.resolve_sensor_def(sensor)(context)
        self.cursor = context.cursor
        return result

    def requested(self):
        """The nodes that the sensor asks for at this tick, or None."""
        request = self.tick()
        return request.run_config["ops"]["build"]["config"]["only"] if isinstance(request, dg.RunRequest) else None

    def settle(self):
        """Tick twice, and carry out what is then asked for."""
        assert self.requested() is None
        request = self.tick()
        return self.run("update", request.run_config, tags={"dagster/sensor_name": "build_changes"})

    def record(self, asset, partition=None):
        wanted = dg.AssetRecordsFilter(dg.AssetKey(asset.split("/")), [partition] if partition else None)
        return next(iter(self.instance.fetch_materializations(wanted, limit=1).records), None)

    def metadata(self, asset, partition=None):
        return self.record(asset, partition).asset_materialization.metadata


@pytest.fixture
def deployment(small):
    with (
        mock.patch("data_assets.orchestration.steps.start_workers", side_effect=InProcessWorkers) as start_workers,
        mock.patch("data_assets.orchestration.steps.RETRY_SECONDS", (0, 0)),
        open_instance(small.project) as instance,
    ):
        deployment = Deployment(small, instance)
        deployment.start_workers = start_workers
        yield deployment
