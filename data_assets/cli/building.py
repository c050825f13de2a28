"""A build as `build`, `demo` and `data_assets.build` run it: plan, show progress, and record it in Dagster."""

import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from rich import progress as bars
from rich.filesize import decimal
from rich.text import Text

from data_assets.cli.display import console
from data_assets.cli.status import asset_table, leftover_lines, leftover_names, state_line, warning_lines
from data_assets.dagster_home import prepare_home
from data_assets.engine.build import Build, Outcome
from data_assets.engine.plan import Plan, State, make_plan, retire_leftovers
from data_assets.engine.project import Project
from data_assets.errors import UserError
from data_assets.graph import open_project
from data_assets.machine import silence_telemetry
from data_assets.sources.discovery import discover, refresh_remote
from data_assets.store.refs import Node
from data_assets.terminal import printable

_LOG_SECONDS = 10
_ALL_FRESH = "Everything is fresh."


def _pace(task: bars.Task) -> str:
    """Empty for work that has yet to say how far it has come."""
    return f"{decimal(int(task.speed))}/s, {task.time_remaining or 0:.0f} s left" if task.speed else ""


class _PaceColumn(bars.ProgressColumn):
    def render(self, task: bars.Task) -> Text:
        return Text(_pace(task))


class BuildProgress:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._console = console(stderr=True)
        self._bars = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.TaskProgressColumn(),
            bars.TimeElapsedColumn(),
            _PaceColumn(),
            console=self._console,
            transient=True,
            disable=not self._console.is_terminal,
            refresh_per_second=4,
        )
        self._tasks: dict[Node, bars.TaskID] = {}
        self._first_with_reason: dict[str, Node] = {}
        self._explained: set[tuple[str, str]] = set()
        self._logged = time.monotonic()
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bars.live.stop()

    def advance(self, node: Node, done: float, total: float) -> None:
        with self._lock:
            if node not in self._tasks:
                self._tasks[node] = self._bars.add_task(str(node))
            self._bars.update(self._tasks[node], completed=done, total=total)
            if not self._console.is_terminal and time.monotonic() - self._logged > _LOG_SECONDS:
                self._logged = time.monotonic()
                for task in self._bars.tasks:
                    if pace := _pace(task):
                        self._console.print(f"{task.description} {task.percentage:.0f}%, {pace}")

    def finish(self, outcome: Outcome) -> None:
        with self._lock:
            if outcome.node in self._tasks:
                self._bars.remove_task(self._tasks.pop(outcome.node))
        if outcome.state.condition == "failed":
            first = self._first_with_reason.setdefault(outcome.state.reason, outcome.node)
            shown = outcome.state if first == outcome.node else State("failed", f"as {first} did")
            self._console.print(state_line(outcome.node, shown), soft_wrap=True)
        elif cost := outcome.cost:
            detail = f" in {cost.seconds:.1f} s"
            if cost.bytes_run:
                detail += f", {decimal(int(cost.bytes_run / cost.seconds))}/s"
            if cost.units_reused:
                detail += f", {cost.units_reused} of {cost.units_reused + cost.units_run} units reused"
            self._console.print(Text.assemble(f"{outcome.node} ", ("built", "green"), detail))
            for line in warning_lines(self._project, outcome.node, outcome.state, self._explained):
                self._console.print(line, soft_wrap=True)


@dataclass(frozen=True)
class BuildResult:
    project: Project
    outcomes: list[Outcome]  # Empty if everything was fresh.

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
    return BuildResult(project, outcomes)


def print_result(result: BuildResult) -> None:
    states = {outcome.node: outcome.state for outcome in result.outcomes}
    console().print(asset_table(result.project, states) if states else _ALL_FRESH)
    if result.failures:
        problem = f"{', '.join(result.failures)} failed, as shown above. Readers keep the last builds that passed."
        raise UserError(f"{problem} {_held_back(result.outcomes)}".strip())


def _list_sources(project: Project, partitions: Sequence[str]) -> None:
    """Learn what the sources of these partitions, or all sources, hold now."""
    for name, problem in refresh_remote(project, partitions).items():
        console(stderr=True).print(Text(printable(f"{name} stays as it was last listed: {problem}"), "yellow"))
    with BuildProgress(project) as progress:
        discover(project, progress.advance, partitions)


def _execute(project: Project, plan: Plan) -> list[Outcome]:
    outcomes = []
    with BuildProgress(project) as progress, Build(project, plan, progress.advance) as build:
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
