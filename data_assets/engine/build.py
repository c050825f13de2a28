"""Carrying out a plan: each node as soon as its inputs stand, all on one set of workers."""

import queue
import threading
import time
import traceback
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import Self, TypeVar

import msgspec

from data_assets.engine.context import Context, Cost, Progress
from data_assets.engine.plan import Plan, State, assess, recipe_for, state_of
from data_assets.engine.project import Project
from data_assets.engine.work import explain_os_error
from data_assets.engine.workers import Workers, start_workers
from data_assets.errors import TransientError, UserError
from data_assets.store.hashing import digest
from data_assets.store.layout import claim
from data_assets.store.manifests import FORMAT_VERSION, Manifest, total_counts
from data_assets.store.refs import Failure, Node

Item = TypeVar("Item")

_NODES_PER_SLOT = 3
_MOST_NODES = 64


@dataclass(frozen=True)
class Outcome:
    node: Node
    state: State
    cost: Cost | None = None  # None if nothing was published: the node was fresh, blocked, or met an error.
    blocked_by: Node | None = None


class Build:
    """Starts on entry, in the background. Iterate for each node's outcome; leaving early stops the work.

    `workers` that are passed in stay the caller's to close.
    """

    def __init__(
        self, project: Project, plan: Plan, progress: Progress = lambda *_: None, workers: Workers | None = None
    ) -> None:
        self._borrowed = workers
        self._project, self._plan, self._progress = project, plan, progress
        self._states: dict[Node, State] = {}
        self._causes: dict[Node, Node] = {}
        self._outcomes: queue.SimpleQueue[Outcome | None] = queue.SimpleQueue()
        self._order = TopologicalSorter(plan.needs)
        self._lock = threading.Lock()
        self._stopped = False

    def __enter__(self) -> Self:
        project = self._project
        with ExitStack() as stack:
            stack.enter_context(project.store.writing())
            claim(project.store, project.config)
            wants_gpu = any(project.assets[node.asset].uses_gpu for node in self._plan.stale)
            self._workers = self._borrowed or start_workers(project.config.compute, project.store, wants_gpu=wants_gpu)
            if not self._borrowed:
                stack.callback(self._workers.close)
            self._threads = ThreadPoolExecutor(min(_NODES_PER_SLOT * self._workers.slots, _MOST_NODES))
            self._cleanup = stack.pop_all()
        self._order.prepare()
        with self._lock:
            self._start_ready_nodes()
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._stopped = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._cleanup.close()

    def __iter__(self) -> Iterator[Outcome]:
        return iter(self._outcomes.get, None)

    def batches(self) -> Iterator[list[Outcome]]:
        return drain(self._outcomes)

    def _start_ready_nodes(self) -> None:
        for node in () if self._stopped else self._order.get_ready():
            self._threads.submit(self._finish, node)
        if not self._order.is_active():
            self._outcomes.put(None)

    def _finish(self, node: Node) -> None:
        try:
            outcome = self._update(node)
        except OSError as error:
            message = explain_os_error(error, self._project.store)
            outcome = Outcome(node, State("failed", message, error=TransientError(message)))
        except Exception as error:
            outcome = Outcome(node, State("failed", _message(error), error=error))
        with self._lock:
            self._states[node] = outcome.state
            if outcome.state.condition != "fresh":
                self._causes[node] = outcome.blocked_by or node
            self._outcomes.put(outcome)
            self._order.done(node)
            self._start_ready_nodes()

    def _update(self, node: Node) -> Outcome:
        project, store, planned = self._project, self._project.store, self._plan.states[node]
        if planned.condition == "fresh":
            return Outcome(node, planned)
        for source in self._plan.needs[node]:
            if cause := self._causes.get(source):
                reason = f"it needs {cause}, which failed"
                return Outcome(
                    node,
                    State("outdated" if planned.manifest else "missing", reason, planned.manifest),
                    blocked_by=cause,
                )
        with store.lock(node.path):
            # Its inputs may have come out unchanged, or a rival build may have done the work meanwhile.
            state = assess(project, node, self._states)
            if state.error and store.refs.get(node).current and not isinstance(state.error, TransientError):
                store.refs.fail(node, Failure("", state.reason))  # So that readers of the last good version are told.
            return Outcome(node, state) if state.condition == "fresh" or state.error else self._build(node)

    def _build(self, node: Node) -> Outcome:
        project, store, started = self._project, self._project.store, time.monotonic()
        upstream = self._manifests(project.inputs(node))
        recipe, asset = recipe_for(project, node, upstream), project.assets[node.asset]
        inputs: dict[str, Manifest] = {m.asset: m for m in upstream if node.partition or not m.partition}
        across = [
            m for m in [*upstream, *self._manifests(project.training(node))] if m.partition and not node.partition
        ]
        checks = project.checks[node.asset]
        context = Context(store, node, recipe, inputs, across, checks, project.views, self._workers, self._progress)
        try:
            output = asset.build(context)
            counts = total_counts(output.parts)
            verdicts = context.judge(output.parts, counts)
            report = msgspec.to_builtins(output.report)
            store.objects.sync_names([file for part in output.parts for file in part.files.values()])
            manifest = store.manifests.write(
                Manifest(
                    FORMAT_VERSION,
                    asset.key,
                    node.partition,
                    recipe,
                    counts,
                    report,
                    verdicts,
                    output.parts,
                    output.sources,
                )
            )
            if project.is_fitted(node.asset) and not manifest.failures:
                store.retrains.put(node.asset, recipe.settings)
            store.refs.publish(manifest)
        except Exception as error:
            if not self._stopped and not isinstance(error, TransientError | OSError):
                store.refs.fail(node, Failure(digest(recipe), _message(error)))
            raise
        context.cost.seconds = time.monotonic() - started
        return Outcome(node, state_of(project, manifest), context.cost)

    def _manifests(self, nodes: Sequence[Node]) -> list[Manifest]:
        return [manifest for node in nodes if (manifest := self._states[node].manifest)]


def drain(waiting: "queue.SimpleQueue[Item | None]") -> Iterator[list[Item]]:
    """Each time, all that has arrived, until None does."""
    while True:
        items = [waiting.get(), *(waiting.get() for _ in range(waiting.qsize()))]
        yield [item for item in items if item is not None]
        if items[-1] is None:
            return


def _message(error: Exception) -> str:
    return str(error) if isinstance(error, UserError) else "".join(traceback.format_exception(error))
