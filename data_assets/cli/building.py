"""What `build` and `demo` share: plan, run, record in Dagster, and sum up."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.text import Text

from data_assets.cli.display import console
from data_assets.cli.overview import asset_table, leftover_lines, leftover_names, state_line
from data_assets.cli.progress import BuildProgress
from data_assets.errors import UserError
from data_assets.orchestration.home import recorded_manifests
from data_assets.pipeline.build import Build, Outcome
from data_assets.pipeline.discovery import discover, refresh_remote
from data_assets.pipeline.plan import Plan, make_plan
from data_assets.pipeline.project import Project
from data_assets.pipeline.retiring import retire_leftovers
from data_assets.pipeline.stage import FittedStage
from data_assets.store.refs import Node
from data_assets.terminal import printable

_ALL_FRESH = "Everything is fresh."


def run_build(
    config_file: Path,
    assets: Sequence[str] = (),
    partitions: Sequence[str] = (),
    *,
    retrain: bool = False,
    dry_run: bool = False,
) -> None:
    project = Project(config_file)
    refitted = [Node(asset) for asset in project.assets_named(assets) if retrain and project.is_fitted(asset)]
    if retrain and not refitted:
        fitted = ", ".join(filter(project.is_fitted, project.stages))
        raise UserError(f"--retrain applies to the selected assets, and none is fitted. Select one of: {fitted}.")
    for node in refitted:
        project.request_retraining(node)
    if dry_run:
        for stage in project.stages.values():
            stage.validate()
        plan = make_plan(project, project.nodes(assets, partitions))
        lines = [state_line(node, plan.states[node]) for node in plan.stale] + leftover_lines(project)
        console().print(*(lines if lines else (_ALL_FRESH,)), sep="\n")
        return

    _survey(project, partitions and [*partitions, *_named_for_fitting(project)])
    plan = make_plan(project, project.nodes(assets, partitions))
    # A fit reads partitions that were not asked for.
    if partitions and (others := {node.partition for node in plan.states if node.partition} - set(partitions)):
        _survey(project, sorted(others))
        plan = make_plan(project, project.nodes(assets, partitions))
    manifests = {state.manifest.id for state in plan.states.values() if state.manifest}
    outcomes = _execute(project, plan) if plan.stale or manifests - recorded_manifests(project.store) else []
    if retired := retire_leftovers(project):
        console(stderr=True).print(
            f"No longer in the config, and so no longer served: {leftover_names(project, retired)}"
        )
    if not outcomes:
        console().print(_ALL_FRESH)
        return
    order = list(project.stages)
    outcomes.sort(key=lambda outcome: order.index(outcome.node.asset))
    console().print(asset_table({outcome.node: outcome.state for outcome in outcomes}))
    if failed := [str(outcome.node) for outcome in outcomes if outcome.state.condition == "failed"]:
        problem = f"{', '.join(failed)} failed, as shown above. Readers keep the last builds that passed."
        raise UserError(f"{problem} {_held_back(outcomes)}".strip())


def _named_for_fitting(project: Project) -> list[str]:
    return [key for stage in project.stages.values() if isinstance(stage, FittedStage) for key in stage.train_on or ()]


def _survey(project: Project, partitions: Sequence[str]) -> None:
    """Learn what the sources of these partitions, or all sources, hold now."""
    for name, problem in refresh_remote(project, partitions).items():
        console(stderr=True).print(Text(printable(f"{name} stays as it was last listed: {problem}"), "yellow"))
    with BuildProgress() as progress:
        discover(project, progress.advance, partitions)


def _execute(project: Project, plan: Plan) -> list[Outcome]:
    outcomes = []
    with BuildProgress() as progress, Build(project, plan, progress.advance) as build:
        from data_assets.orchestration.recording import record_build  # Slow, so the workers are started first.

        def shown() -> Iterator[Outcome]:
            for outcome in build:
                progress.finish(outcome)
                outcomes.append(outcome)
                yield outcome

        record_build(project, shown())
    return outcomes


def _held_back(outcomes: Sequence[Outcome]) -> str:
    waiting = [str(outcome.node) for outcome in outcomes if outcome.blocked_by and not outcome.node.partition]
    if not waiting:
        return ""
    return f"Fitting {', '.join(waiting)} waits until every partition that it reads, by default all, is built."
