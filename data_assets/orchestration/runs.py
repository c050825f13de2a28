"""What a run does, whoever launched it: have the engine build some nodes, and report each result as it comes."""

import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

import dagster as dg

from data_assets.engine.build import Build, Outcome
from data_assets.engine.context import Progress
from data_assets.engine.plan import make_plan, retire_leftovers
from data_assets.engine.project import Project
from data_assets.errors import TransientError, UserError
from data_assets.orchestration.events import Reporter
from data_assets.orchestration.names import Names
from data_assets.sources.discovery import discover
from data_assets.store.durable import locked
from data_assets.store.layout import Store
from data_assets.store.refs import Node

RETRY_SECONDS = (10, 60)  # The waits before a step that met a transient error is tried again.
_LOG_SECONDS = 15
_FAILURES_SHOWN = 20

Context = dg.OpExecutionContext | dg.AssetExecutionContext
Event = dg.AssetMaterialization | dg.AssetCheckEvaluation


@contextmanager
def step(context: Context, names: Names) -> Iterator[Project]:
    """Retry a transient error, and fail with the bare message of any other."""
    try:
        project = names.project()
        with alive(project.store, context.run.run_id):
            yield project
    except (UserError, OSError) as error:
        if isinstance(error, TransientError) and context.retry_number < len(RETRY_SECONDS):
            raise dg.RetryRequested(len(RETRY_SECONDS), RETRY_SECONDS[context.retry_number]) from error
        raise dg.Failure(str(error)) from None


@contextmanager
def alive(store: Store, run_id: str) -> Iterator[None]:
    """Show that the run has a process, by a lock that dies with it."""
    store.create()
    draft = store.dagster_home / "running" / f".{run_id}"
    with locked(draft):
        mark = draft.replace(draft.with_name(run_id))  # So it is never seen before it is locked.
        try:
            yield
        except UserError:
            mark.unlink(missing_ok=True)
            raise
        mark.unlink(missing_ok=True)  # After another error it stays, as the run's end may not have been written.


def fail_dead_runs(store: Store, instance: dg.DagsterInstance) -> None:
    """Dagster would show a killed run as started, and queue others behind it, for ever."""
    for mark in (store.dagster_home / "running").glob("[!.]*"):
        with suppress(BlockingIOError), locked(mark, wait=False):
            if run := instance.get_run_by_id(mark.name):
                if not run.is_finished:
                    instance.report_run_failed(run, "Its process is gone. The next build keeps the finished work.")
                mark.unlink(missing_ok=True)


def find_partitions(context: Context, names: Names, project: Project, partitions: Sequence[str] = ()) -> None:
    """Search the sources of these partitions for their keys, or all sources if a first fit is still to come."""
    fitted = all(project.store.refs.get(Node(asset)).current for asset in filter(project.is_fitted, project.assets))
    discover(project, _logged_progress(context), partitions if fitted else ())
    names.sync_partitions(context.instance, project)


def build(context: Context, project: Project, targets: Sequence[Node]) -> Iterator[list[Outcome]]:
    with Build(project, make_plan(project, targets), _logged_progress(context)) as running:
        yield from running.batches()
    retire_leftovers(project)


def report(
    reporter: Reporter,
    project: Project,
    batches: Iterable[Sequence[Outcome]],
    planned: Collection[Node] = (),
    checked: Collection[str] = (),
) -> Iterator[Event]:
    """What Dagster has yet to hear, and then the error of all that failed.

    A run that has `planned` a node must report it even if nothing is new, and likewise the checks of `checked` assets.
    """
    shown: dict[str, dict[Node, str | None]] = {}
    outcomes: list[Outcome] = []
    touched = set(checked)

    def is_news(outcome: Outcome) -> bool:
        node, manifest = outcome.node, outcome.state.manifest
        if outcome.state.condition != "fresh" or not manifest:
            return False
        if outcome.cost or node in planned:
            return True
        if node.asset not in shown:
            shown[node.asset] = reporter.shown(node.asset)
        return shown[node.asset].get(node) != manifest.data_version

    for batch in batches:
        news = list(filter(is_news, batch))
        yield from reporter.materializations(news)
        touched |= {outcome.node.asset for outcome in [*news, *(each for each in batch if each.cost)]}
        outcomes += batch
    states = {outcome.node: outcome.state for outcome in outcomes}
    with suppress(UserError):  # Other assets may follow from these, and other partitions share their checks.
        if states.keys() != set(project.nodes()):
            failed = {node: state for node, state in states.items() if state.condition == "failed"}
            states = make_plan(project, project.nodes()).states | failed
    for event in reporter.refreshed_totals(states):
        touched |= {asset for asset, key in reporter.keys.items() if key == event.asset_key}
        yield event
    yield from reporter.evaluations(states, touched)
    _raise_failures(outcomes)


def _raise_failures(outcomes: Iterable[Outcome]) -> None:
    failed = [outcome for outcome in outcomes if outcome.state.condition == "failed"]
    lines = [f"{outcome.node}: {outcome.state.reason}" for outcome in failed[:_FAILURES_SHOWN]]
    if len(failed) > len(lines):
        lines.append(f"and {len(failed) - len(lines):,} more")
    if failed:
        transient = any(isinstance(outcome.state.error, TransientError) for outcome in failed)
        raise (TransientError if transient else UserError)("\n".join(lines))


def _logged_progress(context: Context) -> Progress:
    logged: dict[Node, float] = {}

    def progress(node: Node, done: float, total: float) -> None:
        now = time.monotonic()
        if now - logged.setdefault(node, now) > _LOG_SECONDS:
            logged[node] = now
            context.log.info(f"{node}: {done / total:.0%} of {total / 1e6:,.1f} MB")

    return progress
