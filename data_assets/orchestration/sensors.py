"""Two sensors: one asks for the work that changes call for, and one keeps Dagster's own picture true."""

import time
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import dagster as dg
import msgspec

from data_assets.errors import UserError
from data_assets.orchestration.home import read_ledger
from data_assets.orchestration.jobs import SENSOR_TAG, nodes_of, update_config
from data_assets.orchestration.liveness import fail_dead_runs
from data_assets.orchestration.partitions import sync_partitions
from data_assets.orchestration.watching import Sighting, review
from data_assets.pipeline.project import Project
from data_assets.store.hashing import digest

_TICK_SECONDS = 15
_CAUSES_SHOWN = 5
_UNDER_WAY = [dg.DagsterRunStatus[name] for name in ("QUEUED", "STARTING", "STARTED", "CANCELING")]


class _Cursor(msgspec.Struct):
    sightings: dict[str, Sighting] = {}
    last_run: str = ""


def change_sensor(config_file: Path) -> dg.SensorDefinition:
    @dg.sensor(
        job_name="update",
        minimum_interval_seconds=_TICK_SECONDS,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Builds what new, changed and removed files and edits to the config have outdated.",
    )
    def build_changes(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        instance = context.instance
        if instance.get_run_records(dg.RunsFilter(statuses=_UNDER_WAY), limit=1):
            return dg.SkipReason("A run is under way.")
        cursor = msgspec.json.decode(context.cursor or "{}", type=_Cursor)
        cancelled = []
        for run in instance.get_runs(dg.RunsFilter(tags={SENSOR_TAG: "build_changes"}), limit=1):
            if run.status == dg.DagsterRunStatus.CANCELED and run.run_id != cursor.last_run:
                cancelled, cursor.last_run = nodes_of(run), run.run_id
        try:
            recorded = read_ledger(Path(instance.root_directory))
            found = review(Project(config_file), recorded, cursor.sightings, time.time(), set(cancelled))
        except (UserError, OSError) as error:
            return dg.SkipReason(f"Nothing can be built: {error}")
        context.update_cursor(msgspec.json.encode(_Cursor(found.sightings, cursor.last_run)).decode())
        if not found.due:
            return dg.SkipReason(_listed(found.waiting) or "Everything is fresh.")
        return dg.RunRequest(run_config=update_config(list(map(str, found.nodes))), tags={"why": _listed(found.due)})

    return build_changes


def _listed(causes: Mapping[str, str]) -> str:
    shown = [f"{cause}: {text[:200]}" for cause, text in islice(causes.items(), _CAUSES_SHOWN)]
    return "; ".join(shown) + (f"; and {len(causes) - len(shown):,} more" if len(causes) > len(shown) else "")


def upkeep_sensor(loaded: Project) -> dg.SensorDefinition:
    @dg.sensor(
        minimum_interval_seconds=_TICK_SECONDS,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Keeps the assets, checks and partitions here as in the config, and ends runs that were killed.",
    )
    def upkeep(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        fail_dead_runs(context.instance)
        try:
            project = Project(loaded.config.file)
            sync_partitions(context.instance, project)
        except (UserError, OSError) as error:
            return dg.SkipReason(f"The project stays as it was: {error}")
        if _shape(project) == _shape(loaded):
            return dg.SkipReason("Nothing to do.")
        origin: Any = context.code_location_origin
        if not hasattr(origin, "create_client"):
            return dg.SkipReason("The config has changed. Press Reload definitions to see it.")
        origin.create_client().reload_code(timeout=context.instance.code_server_reload_timeout)
        return dg.SkipReason("The config has changed, so the definitions were reloaded.")

    return upkeep


def _shape(project: Project) -> str:
    """All of the config that the definitions show."""
    return digest(
        [(asset, stage.description, list(stage.upstream), stage.uses_gpu) for asset, stage in project.stages.items()],
        [[(check.name, check.description, check.blocking) for check in checks] for checks in project.checks.values()],
        [(name, source.language, source.domain) for name, source in project.config.sources.items()],
    )
