"""`data-assets build` as one Dagster run. The engine does the work, and the run records each result as it comes."""

from collections.abc import Iterable, Iterator

import dagster as dg

from data_assets.orchestration.events import Event, manifest_events
from data_assets.orchestration.home import prepare_home, recorded_manifests
from data_assets.orchestration.partitions import sync_partitions
from data_assets.pipeline.build import Outcome
from data_assets.pipeline.project import Project

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def open_instance(project: Project) -> dg.DagsterInstance:
    with project.store.lock("dagster"):  # Two processes must not both create its tables.
        instance = dg.DagsterInstance.from_config(str(prepare_home(project.store)))
        sync_partitions(instance, project)
    return instance


def record_build(project: Project, outcomes: Iterable[Outcome]) -> None:
    recorded = recorded_manifests(project.store)

    @dg.op(out={})
    def build_assets(context: dg.OpExecutionContext) -> Iterator[Event]:
        failed = []
        for outcome in outcomes:
            manifest, fresh = outcome.state.manifest, outcome.state.condition == "fresh"
            if manifest and (outcome.effort or (fresh and manifest.id not in recorded)):
                yield from manifest_events(project, manifest, outcome.effort)
            if outcome.state.condition == "failed":
                context.log.error(f"{outcome.node}: {outcome.state.reason}")
                failed.append(str(outcome.node))
        if failed:
            raise dg.Failure(f"Failed: {', '.join(failed)}")

    @dg.job(name="command_line_build")
    def job() -> None:
        build_assets()

    with open_instance(project) as instance:
        result = job.execute_in_process(_QUIET, instance=instance, raise_on_error=False)
    for event in result.get_step_failure_events():
        failure = event.step_failure_data
        if failure.error and failure.error.cls_name == "DagsterExecutionInterruptedError":
            raise KeyboardInterrupt
        if failure.error and not failure.user_failure_data:
            raise RuntimeError(f"Dagster could not record the build:\n{failure.error.to_string()}")
