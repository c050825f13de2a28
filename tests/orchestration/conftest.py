from unittest import mock

import dagster as dg
import pytest

from data_assets.orchestration import build_definitions
from data_assets.orchestration.recording import open_instance
from tests.support.workspace import InProcessWorkers

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
RANGE = ("dagster/asset_partition_range_start", "dagster/asset_partition_range_end")


def failure_text(result):
    return "\n".join(event.step_failure_data.error.to_string() for event in result.get_step_failure_events())


class Deployment:
    """A workspace's definitions on an instance, driven as the daemon and the UI drive them."""

    def __init__(self, workspace, instance, prefix=None):
        self.workspace, self.instance, self.prefix = workspace, instance, prefix
        self.cursors = {}
        self.loaded = None  # Definitions that are kept while the config changes.

    def name(self, word):
        return f"{self.prefix}_{word}" if self.prefix else word

    def key(self, asset):
        return dg.AssetKey([*filter(None, [self.prefix]), asset.replace("/", "_")])

    @property
    def definitions(self):
        return self.loaded or build_definitions(self.workspace.file, self.prefix)

    def run(self, job, run_config=None, **options):
        job = self.definitions.resolve_job_def(self.name(job))
        run_config = (run_config or job.run_config or {}) | QUIET
        result = job.execute_in_process(run_config, instance=self.instance, raise_on_error=False, **options)
        print(failure_text(result))  # Shown if the test fails.
        return result

    def materialize(self, asset, partition=None):
        return self.run("all_assets", asset_selection=[self.key(asset)], partition_key=partition)

    def backfill(self, assets, first, last, run_config=None):
        keys = list(map(self.key, assets)) or None
        return self.run(
            "all_assets", run_config, asset_selection=keys, tags=dict(zip(RANGE, (first, last), strict=True))
        )

    def tick(self, sensor="build_changes"):
        definitions = self.definitions
        context = dg.build_sensor_context(
            instance=self.instance, cursor=self.cursors.get(sensor), definitions=definitions
        )
        result = definitions.resolve_sensor_def(self.name(sensor)).evaluate_tick(context)
        self.cursors[sensor] = result.cursor
        return result

    def requested(self):
        """What the sensor asks for at this tick, as names such as `shards_bpe[code]`, or None."""
        names = []
        for request in self.tick().run_requests:
            ends = [request.tags.get(tag, request.tags.get("dagster/partition")) for tag in RANGE]
            span = ends[0] if ends[0] == ends[1] else "..".join(ends)
            assets = [f"{key.path[-1]}[{span}]" for key in request.asset_selection or ()]
            names += assets or request.run_config["ops"][self.name("build")]["config"]["only"]
        return names or None

    def follow(self):
        """Tick twice, and carry out what is then asked for. Whether all of it succeeded."""
        assert self.requested() is None
        self.requests = self.tick().run_requests
        assert self.requests
        results = [
            self.run(
                request.job_name.removeprefix(self.name("")),
                request.run_config,
                asset_selection=request.asset_selection,
                tags=request.tags | {"dagster/sensor_name": self.name("build_changes")},
            )
            for request in self.requests
        ]
        return all(result.success for result in results)

    def record(self, asset, partition=None):
        wanted = dg.AssetRecordsFilter(self.key(asset), [partition] if partition else None)
        return next(iter(self.instance.fetch_materializations(wanted, limit=1).records), None)

    def metadata(self, asset, partition=None):
        return self.record(asset, partition).asset_materialization.metadata

    def check(self, asset, name):
        """The evaluation that the UI shows."""
        key = dg.AssetCheckKey(self.key(asset), name)
        return self.instance.event_log_storage.get_latest_asset_check_execution_by_key([key])[key].evaluation

    def colours(self, asset):
        definition = dg.DynamicPartitionsDefinition(name=self.name("partition"))
        keys = self.instance.get_dynamic_partitions(definition.name)
        found = self.instance.get_status_by_partition(self.key(asset), keys, definition) or {}
        return {key: found.get(key) and found[key].value for key in keys}


@pytest.fixture
def in_process():
    with (
        mock.patch("data_assets.engine.build.start_workers", InProcessWorkers),
        mock.patch("data_assets.sources.discovery.start_workers", InProcessWorkers),
        mock.patch("data_assets.orchestration.runs.RETRY_SECONDS", (0, 0)),
    ):
        yield


@pytest.fixture
def deployment(small, in_process):
    with open_instance(small.project) as instance:
        yield Deployment(small, instance)
