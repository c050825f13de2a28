"""A build as `build`, `demo` and `data_assets.build` run it: plan, show progress, and record it in Dagster."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.text import Text

from data_assets.cli.display import console, some_of
from data_assets.cli.progress import BuildProgress
from data_assets.cli.status import asset_table, leftover_lines, leftover_names, state_line, warning_lines
from data_assets.dagster_home import prepare_home
from data_assets.engine.build import Build, Outcome
from data_assets.engine.plan import Plan, make_plan, retire_leftovers
from data_assets.engine.project import Project
from data_assets.errors import UserError
from data_assets.graph import open_project
from data_assets.machine import silence_telemetry
from data_assets.sources.discovery import discover, refresh_remote
from data_assets.store.refs import Node
from data_assets.terminal import printable

_ALL_FRESH = "Everything is fresh."


@dataclass(frozen=True)
class BuildResult:
    project: Project
    outcomes: list[Outcome]  # Empty if everything was fresh.
    seconds: float

    @property
    def failures(self) -> dict[str, str]:
        """Why each asset that failed did, by names such as `chunks[web]`."""
        return {str(each.node): each.state.reason for each in self.outcomes if each.state.condition == "failed"}

    @property
    def ok(self) -> bool:
        return not self.failures


def _open(config_file: Path, assets: Sequence[str], retrain: bool) -> Project:
    project = open_project(config_file)
    refitted = [Node(asset) for asset in project.assets_named(assets) if retrain and project.is_fitted(asset)]
    if retrain and not refitted:
        fitted = ", ".join(filter(project.is_fitted, project.assets))
        raise UserError(f"--retrain applies to the selected assets, and none is fitted. Select one of: {fitted}.")
    for node in refitted:
        project.request_retraining(node)
    return project


def print_plan(config_file: Path, assets: Sequence[str], partitions: Sequence[str], *, retrain: bool) -> None:
    project = _open(config_file, assets, retrain)
    for asset in project.assets.values():
        asset.validate()
    plan = make_plan(project, project.nodes(assets, partitions))
    lines = [state_line(node, plan.states[node]) for node in plan.stale] + leftover_lines(project)
    console().print(*(lines if lines else (_ALL_FRESH,)), sep="\n")


def run_build(
    config_file: Path, assets: Sequence[str] = (), partitions: Sequence[str] = (), *, retrain: bool = False
) -> BuildResult:
    silence_telemetry()
    started = time.monotonic()
    project = _open(config_file, assets, retrain)
    for_fitting = [key for asset in project.assets.values() for key in asset.train_on or ()]
    _list_sources(project, partitions and [*partitions, *for_fitting])
    plan = make_plan(project, project.nodes(assets, partitions))
    # A fit reads partitions that were not asked for.
    if partitions and (others := {node.partition for node in plan.states if node.partition} - set(partitions)):
        _list_sources(project, sorted(others))
        plan = make_plan(project, project.nodes(assets, partitions))
    if not plan.stale:
        prepare_home(project.store)  # An earlier release's settings are migrated.
    outcomes = _execute(project, plan) if plan.stale else []
    if retired := leftover_names(project, retire_leftovers(project)):
        console(stderr=True).print(f"No longer in the config, and so no longer served: {retired}")
    return BuildResult(project, outcomes, time.monotonic() - started)


def print_result(result: BuildResult) -> None:
    if not result.outcomes:
        console().print(_ALL_FRESH)
        return
    states = {outcome.node: outcome.state for outcome in result.outcomes}
    built = Counter(each.node.asset for each in result.outcomes if each.cost)
    costs = [each.cost for each in result.outcomes if each.cost]
    reused, run = sum(cost.units_reused for cost in costs), sum(cost.units_run for cost in costs)
    saved = f", reusing {reused:,} of {reused + run:,} units of work" if reused else ""
    summary = f"Built {len(built):,} of {len({node.asset for node in states}):,} assets in {result.seconds:.1f} s"
    console().print(asset_table(result.project, states, built), "", f"{summary}{saved}.", sep="\n")
    if result.failures:
        problem = f"{some_of(list(result.failures))} failed, as shown above. Readers keep the last builds that passed."
        raise UserError(f"{problem} {_held_back(result.outcomes)}".strip())


def _list_sources(project: Project, partitions: Sequence[str]) -> None:
    """Learn what the sources of these partitions, or all sources, hold now."""
    for name, problem in refresh_remote(project, partitions).items():
        console(stderr=True).print(Text(printable(f"{name} stays as it was last listed: {problem}"), "yellow"))
    with BuildProgress() as progress:
        discover(project, progress.advance, partitions)


def _execute(project: Project, plan: Plan) -> list[Outcome]:
    outcomes = []
    with BuildProgress(plan.stale) as progress, Build(project, plan, progress.advance) as build:
        from data_assets.orchestration.recording import record_build  # Slow, so the workers are started first.

        def shown() -> Iterator[Outcome]:
            for outcome in build:
                progress.finish(outcome)
                outcomes.append(outcome)
                yield outcome

        record_build(project, shown(), progress.recorded)
    for line in warning_lines(project, {outcome.node: outcome.state for outcome in outcomes if outcome.cost}):
        console(stderr=True).print(line, soft_wrap=True)
    return outcomes


def _held_back(outcomes: Sequence[Outcome]) -> str:
    waiting = [str(outcome.node) for outcome in outcomes if outcome.blocked_by and not outcome.node.partition]
    if not waiting:
        return ""
    return f"Fitting {', '.join(waiting)} waits until every partition that it reads, by default all, is built."
