"""Dagster's copy of the project's partition keys."""

import dagster as dg

from data_assets.pipeline.project import Project

PARTITIONS_NAME = "partition"
PARTITIONS = dg.DynamicPartitionsDefinition(name=PARTITIONS_NAME)


def sync_partitions(instance: dg.DagsterInstance, project: Project) -> None:
    known = set(instance.get_dynamic_partitions(PARTITIONS_NAME))
    if added := [key for key in project.partitions if key not in known]:
        instance.add_dynamic_partitions(PARTITIONS_NAME, added)
    for key in known.difference(project.partitions):
        instance.delete_dynamic_partition(PARTITIONS_NAME, key)
