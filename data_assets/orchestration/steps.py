"""What the steps of a run launched by Dagster share: one set of workers, and how a plan is carried out on it."""

import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import dagster as dg

from data_assets.errors import TransientError, UserError
from data_assets.orchestration.events import Event, Reporter
from data_assets.orchestration.liveness import alive
from data_assets.orchestration.partitions import sync_partitions
from data_assets.pipeline.build import Build, Outcome
from data_assets.pipeline.context import Progress
from data_assets.pipeline.discovery import discover
from data_assets.pipeline.plan import make_plan
from data_assets.pipeline.project import Project
from data_assets.pipeline.workers import Workers, start_workers
from data_assets.store.refs import Node

GPU_POOL = "gpu"
RETRY_SECONDS = (10, 60)  # The waits before a step that met a passing fault is tried again.
_LOG_SECONDS = 15
_FAILURES_SHOWN = 20

Context = dg.OpExecutionContext | dg.AssetExecutionContext


@dataclass
class Engine:
    config_file: Path
    has_backfilled: bool = False
    _workers: Workers | None = None

    def project(self) -> Project:
        """The project as it is now, which may not be as it was when the definitions were loaded."""
        return Project(self.config_file)

    def build(
        self, context: Context, project: Project, reporter: Reporter, targets: Sequence[Node], own: Node | None = None
    ) -> Generator[Event, None, dict[Node, Outcome]]:
        """Bring the targets up to date, and report on every node but the step's `own`."""
        if not self._workers:
            wants_gpu = any(stage.uses_gpu for stage in project.stages.values())
            self._workers = start_workers(project.config.compute, project.store, wants_gpu=wants_gpu)
        outcomes = {}
        with Build(project, make_plan(project, targets), _logged_progress(context), self._workers) as build:
            for outcome in build:
                outcomes[outcome.node] = outcome
                if outcome.node != own:
                    yield from reporter.events(outcome)
        return outcomes

    def close(self) -> None:
        if self._workers:
            self._workers.close()


def engine_resource(config_file: Path) -> dg.ResourceDefinition:
    @dg.resource(description="The workers that a run's steps share.")
    def engine(context: dg.InitResourceContext) -> Iterator[Engine]:
        assert context.instance and context.run
        with alive(context.instance, context.run.run_id), closing(Engine(config_file)) as opened:
            yield opened

    return engine


def find_partitions(context: Context, project: Project, partitions: Sequence[str] = ()) -> None:
    """Search the sources of these partitions for their keys, or all sources if a first fit is still to come."""
    fitted = all(project.store.refs.get(Node(asset)).current for asset in filter(project.is_fitted, project.stages))
    discover(project, _logged_progress(context), partitions if fitted else ())
    sync_partitions(context.instance, project)


def raise_failures(outcomes: Iterable[Outcome]) -> None:
    failed = [outcome for outcome in outcomes if outcome.state.condition == "failed"]
    lines = [f"{outcome.node}: {outcome.state.reason}" for outcome in failed[:_FAILURES_SHOWN]]
    if len(failed) > len(lines):
        lines.append(f"and {len(failed) - len(lines):,} more")
    if failed:
        passing = any(isinstance(outcome.state.error, TransientError) for outcome in failed)
        raise (TransientError if passing else UserError)("\n".join(lines))


@contextmanager
def step_errors(retries_so_far: int | None) -> Iterator[None]:
    """Retry a passing fault, unless `retries_so_far` is None, and fail with the bare message of any other."""
    try:
        yield
    except (UserError, OSError) as error:
        if isinstance(error, TransientError) and retries_so_far is not None and retries_so_far < len(RETRY_SECONDS):
            raise dg.RetryRequested(len(RETRY_SECONDS), RETRY_SECONDS[retries_so_far]) from error
        raise dg.Failure(str(error)) from None


def _logged_progress(context: Context) -> Progress:
    logged: dict[Node, float] = {}

    def progress(node: Node, done: float, total: float) -> None:
        now = time.monotonic()
        if now - logged.setdefault(node, now) > _LOG_SECONDS:
            logged[node] = now
            context.log.info(f"{node}: {done / total:.0%} of {total / 1e6:,.1f} MB")

    return progress
