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
from typing import Self

from data_assets.errors import TransientError, UserError
from data_assets.pipeline.context import Context, Effort, Progress
from data_assets.pipeline.plan import Plan, State, assess, recipe_for, state_of
from data_assets.pipeline.project import Project
from data_assets.pipeline.verdicts import judge
from data_assets.pipeline.work import explain_os_error
from data_assets.pipeline.workers import Workers, start_workers
from data_assets.store.hashing import digest
from data_assets.store.manifests import FORMAT_VERSION, Manifest, total_counts
from data_assets.store.ownership import claim
from data_assets.store.refs import Failure, Node

_NODES_PER_SLOT = 3
_MOST_NODES = 64


@dataclass(frozen=True)
class Outcome:
    node: Node
    state: State
    effort: Effort | None = None  # None if nothing was published: the node was fresh, blocked, or met an error.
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
        self._outcomes: queue.SimpleQueue[Outcome] = queue.SimpleQueue()
        self._order = TopologicalSorter(plan.needs)
        self._lock = threading.Lock()
        self._stopped = False

    def __enter__(self) -> Self:
        project = self._project
        with ExitStack() as stack:
            stack.enter_context(project.store.writing())
            claim(project.store, project.config)
            wants_gpu = any(project.stages[node.asset].uses_gpu for node in self._plan.stale)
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
        for _ in self._plan.states:
            yield self._outcomes.get()

    def _start_ready_nodes(self) -> None:
        for node in () if self._stopped else self._order.get_ready():
            self._threads.submit(self._settle, node)

    def _settle(self, node: Node) -> None:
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
        inputs = {manifest.asset: manifest for manifest in self._manifests(project.inputs(node))}
        recipe = recipe_for(project, node, inputs)
        training = self._manifests(project.training(node))
        context = Context(
            store, node, recipe, inputs, training, project.checks[node.asset], self._workers, self._progress
        )
        try:
            output = project.stages[node.asset].build(context)
            counts = total_counts(output.parts)
            verdicts = judge(context, output.parts, counts)
            store.objects.settle([file for part in output.parts for file in part.files.values()])
            manifest = store.manifests.write(
                Manifest(FORMAT_VERSION, *node, recipe, counts, output.report, verdicts, output.parts, output.sources)
            )
            if project.is_fitted(node.asset) and not manifest.failures:
                store.retrains.put(node.asset, recipe.settings)
            store.refs.publish(manifest)
        except Exception as error:
            if not self._stopped and not isinstance(error, TransientError | OSError):
                store.refs.fail(node, Failure(digest(recipe), _message(error)))
            raise
        context.effort.seconds = time.monotonic() - started
        return Outcome(node, state_of(manifest), context.effort)

    def _manifests(self, nodes: Sequence[Node]) -> list[Manifest]:
        return [manifest for node in nodes if (manifest := self._states[node].manifest)]


def _message(error: Exception) -> str:
    return str(error) if isinstance(error, UserError) else "".join(traceback.format_exception(error))
