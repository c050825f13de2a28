"""What a project's assets, partitions and jobs are called in Dagster. A key prefix keeps projects apart."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import dagster as dg

from data_assets.engine.project import Project
from data_assets.graph import open_project

GPU_POOL = "gpu"
COMMAND_LINE_JOB = "command_line_build"
PARTITION_TAG = "dagster/partition"
RANGE_TAGS = ("dagster/asset_partition_range_start", "dagster/asset_partition_range_end")
_UNDER_WAY = [dg.DagsterRunStatus[name] for name in ("QUEUED", "STARTING", "STARTED", "CANCELING")]


@dataclass(frozen=True)
class Names:
    config_file: Path
    prefix: Sequence[str] = ()

    def project(self) -> Project:
        """As it is now, which may not be as it was when the definitions were loaded."""
        return open_project(self.config_file)

    def of(self, word: str) -> str:
        """The name of a job, an op, a sensor or a schedule."""
        return _identifier("_".join([*self.prefix, word]))

    def keys(self, project: Project) -> dict[str, dg.AssetKey]:
        """`shards/bpe` is `shards_bpe`, since the graph labels an asset with the last part of its key alone."""
        words: dict[str, str] = {}
        for asset in sorted(project.assets, key=lambda asset: (-asset.count("_"), asset)):
            word = _identifier(asset)
            while word in words.values():
                word += "_"
            words[asset] = word
        return {asset: dg.AssetKey([*self.prefix, words[asset]]) for asset in project.assets}

    def retraining_job(self, key: dg.AssetKey) -> str:
        return self.of(f"retrain_{key.path[-1]}")

    @property
    def partitions(self) -> dg.DynamicPartitionsDefinition:
        return dg.DynamicPartitionsDefinition(name=self.of("partition"))

    def sync_partitions(self, instance: dg.DagsterInstance, project: Project, *, spare_new: bool = False) -> None:
        """Sensors spare a key that was added by hand: if it went before its run, Dagster would raise, unexplained."""
        known = set(instance.get_dynamic_partitions(name := self.of("partition")))
        if added := [key for key in project.partitions if key not in known]:
            instance.add_dynamic_partitions(name, added)
        gone = sorted(known.difference(project.partitions))
        if gone and spare_new:
            status = instance.get_status_by_partition(self.keys(project)["raw"], gone, self.partitions) or {}
            gone = [key for key in gone if status.get(key)]
        for key in gone:
            instance.delete_dynamic_partition(name, key)

    def is_building(self, instance: dg.DagsterInstance, project: Project) -> bool:
        """Whether a run of this project is queued or in progress."""
        keys = self.keys(project).values()
        jobs = {*map(self.of, ("update", "all_assets", COMMAND_LINE_JOB)), *map(self.retraining_job, keys)}
        runs = (record.dagster_run for record in instance.get_run_records(dg.RunsFilter(statuses=_UNDER_WAY)))
        return any(run.job_name in jobs or not set(keys).isdisjoint(run.asset_selection or ()) for run in runs)


def _identifier(text: str) -> str:
    return re.sub(r"\W", "_", text, flags=re.ASCII)
