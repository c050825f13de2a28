"""Carrying out a plan: each node as soon as its inputs stand, all on one set of workers."""

import queue
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from graphlib import TopologicalSorter
from typing import Literal, Self, TypeVar

import msgspec

from data_assets.engine.asset import Objection
from data_assets.engine.context import Context, Cost, Progress
from data_assets.engine.plan import (
    JUDGED_WITH,
    Condition,
    Plan,
    State,
    assess,
    awaited,
    input_manifests,
    recipe_for,
    state_of,
)
from data_assets.engine.project import Project
from data_assets.engine.work import explain_os_error
from data_assets.engine.workers import Workers, start_workers
from data_assets.errors import TransientError, UserError
from data_assets.store.hashing import digest
from data_assets.store.layout import claim
from data_assets.store.manifests import FORMAT_VERSION, AssetKey, LostManifestError, Manifest, Recipe, total_counts
from data_assets.store.refs import Failure, Node

Item = TypeVar("Item")
_Step = tuple[Literal["draft", "judge", "finish"], Node]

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
        self._drafts: dict[Node, Outcome] = {}
        self._objections: dict[str, Mapping[str, tuple[Objection, dict[str, str]]] | Exception] = {}
        self._outcomes: queue.SimpleQueue[Outcome | None] = queue.SimpleQueue()
        self._order = TopologicalSorter(_steps(project, plan))
        self._lock = threading.Lock()
        self._stopped = False

    def __enter__(self) -> Self:
        project = self._project
        with ExitStack() as stack:
            stack.enter_context(project.store.writing())
            claim(project.store, project.config)
            stale = [project.assets[node.asset] for node in self._plan.stale]
            self._workers = self._borrowed or start_workers(
                project.config.compute,
                project.store,
                wants_gpu=any(asset.uses_gpu for asset in stale),
                wants_numba=any(asset.uses_numba for asset in stale),
            )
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
        for step in () if self._stopped else self._order.get_ready():
            self._threads.submit(self._take, step)
        if not self._order.is_active():
            self._outcomes.put(None)

    def _take(self, step: _Step) -> None:
        action, node = step
        outcome = None
        if action == "judge":
            try:
                self._objections[node.asset] = self._judge(node.asset)
            except Exception as error:
                self._objections[node.asset] = error
        elif action == "draft":
            self._drafts[node] = self._attempt(node, partial(self._update, node, publish=False))
        else:
            finish = self._conclude if node in self._drafts else self._update
            outcome = self._attempt(node, partial(finish, node))
        with self._lock:
            if outcome:
                self._states[node] = outcome.state
                if outcome.state.condition != "fresh":
                    self._causes[node] = outcome.blocked_by or node
                self._outcomes.put(outcome)
            self._order.done(step)
            self._start_ready_nodes()

    def _attempt(self, node: Node, work: Callable[[], Outcome]) -> Outcome:
        try:
            return work()
        except OSError as error:
            message = explain_os_error(error, self._project.store)
            return Outcome(node, State("failed", message, error=TransientError(message)))
        except Exception as error:
            return Outcome(node, State("failed", _message(error), error=error))

    def _update(self, node: Node, *, publish: bool = True) -> Outcome:
        project, store, planned = self._project, self._project.store, self._plan.states[node]
        if planned.condition == "fresh" and all(map(self._is_as_planned, project.inputs(node))):
            return Outcome(node, planned)
        for source in awaited(project, node, self._states) + project.training(node):
            if cause := self._causes.get(source):
                condition: Condition = "outdated" if planned.manifest else "missing"
                state = State(condition, f"it needs {cause}, which failed", planned.manifest, blocked=True)
                return Outcome(node, state, blocked_by=cause)
        with store.lock(node.path):
            # Its inputs may have come out unchanged, or a rival build may have done the work meanwhile.
            state = assess(project, node, self._states)
            if state.error and store.refs.get(node).current and not isinstance(state.error, TransientError):
                store.refs.fail(node, Failure("", state.reason))  # So that readers of the last good version are told.
            if state.condition == "fresh" or state.error:
                return Outcome(node, state)
            manifest, cost = self._draft(node)
            return self._publish(manifest, cost) if publish else Outcome(node, state_of(project, manifest), cost)

    def _is_as_planned(self, node: Node) -> bool:
        """Even a fresh node may be judged anew beside other partitions, and a failing one may have been fixed."""
        now, planned = self._states[node], self._plan.states[node]
        return now is planned or (now.is_failing and planned.is_failing)

    def _context(self, node: Node, recipe: Recipe, upstream: Sequence[Manifest]) -> Context:
        project = self._project
        inputs: dict[str, Manifest] = {m.asset: m for m in upstream if node.partition or not m.partition}
        across = [m for m in upstream if m.partition and not node.partition]
        checks = project.checks[node.asset]
        return Context(
            project.store, node, recipe, inputs, across, checks, project.views, self._workers, self._progress
        )

    def _draft(self, node: Node) -> tuple[Manifest, Cost]:
        """The node's manifest, judged but not yet stored."""
        project, started = self._project, time.monotonic()
        upstream, asset = input_manifests(project, node, self._states), project.assets[node.asset]
        recipe = recipe_for(project, node, upstream)
        training = [manifest for source in project.training(node) if (manifest := self._states[source].manifest)]
        context = self._context(node, recipe, [*upstream, *training])
        try:
            output = asset.build(context)
            counts = total_counts(output.parts)
            verdicts = context.judge(output.parts, counts)
        except Exception as error:
            if not self._stopped and not isinstance(error, TransientError | OSError):
                project.store.refs.fail(node, Failure(digest(recipe), _message(error)))
            raise
        context.cost.seconds, report = time.monotonic() - started, msgspec.to_builtins(output.report)
        fields = recipe, counts, report, verdicts, output.parts, output.sources
        return Manifest(FORMAT_VERSION, asset.key, node.partition, *fields), context.cost

    def _publish(self, manifest: Manifest, cost: Cost) -> Outcome:
        project, store, started = self._project, self._project.store, time.monotonic()
        store.objects.sync_names(manifest.files)
        manifest = store.manifests.write(manifest)
        if project.is_fitted(manifest.asset) and not manifest.failures:
            store.retrains.put(manifest.asset, manifest.recipe.settings)
        store.refs.publish(manifest)
        cost.seconds += time.monotonic() - started
        return Outcome(Node(manifest.asset, manifest.partition), state_of(project, manifest), cost)

    def _judge(self, asset: str) -> Mapping[str, tuple[Objection, dict[str, str]]]:
        """By partition, each objection and the data versions that it rests on."""
        project, drafts, served, failing = self._project, {}, dict[str, Manifest](), set()
        for key in project.partitions:
            with suppress(LostManifestError):
                served |= {key: found} if (found := project.store.current(Node(asset, key))) else {}
            if not (draft := self._drafts.get(node := Node(asset, key))):
                continue
            if not (manifest := draft.state.manifest) or draft.blocked_by or draft.state.error:
                failing.add(key)
                continue
            if JUDGED_WITH in manifest.report:  # Its own verdict is needed, which an objection has replaced.
                manifest, cost = self._draft(node)
                self._drafts[node] = Outcome(node, state_of(project, manifest), cost)
            drafts[key] = manifest
        context = self._context(Node(asset), Recipe(0, {}, {}, ""), [])
        objections, seen = project.assets[asset].objections(context, drafts, served, failing), served | drafts
        return {
            key: (objection, {other: seen[other].data_version for other in objection.partners})
            for key, objection in objections.items()
        }

    def _conclude(self, node: Node) -> Outcome:
        """Publish a draft, now that it has been judged beside the other partitions."""
        project, store, draft = self._project, self._project.store, self._drafts.pop(node)
        if not (manifest := draft.state.manifest) or draft.blocked_by or draft.state.error:
            return draft
        if isinstance(objections := self._objections[node.asset], Exception):
            raise objections
        objection, versions = objections.get(str(node.partition), (None, {}))
        if objection:
            verdicts = {verdict.name: verdict for verdict in [*manifest.verdicts, objection.verdict]}
            report = manifest.report | {JUDGED_WITH: versions}
            manifest = msgspec.structs.replace(manifest, verdicts=list(verdicts.values()), report=report, id="")
            for asset in filter(project.is_partitioned, reversed(project.assets)) if objection.withdraws else ():
                if node.asset in (asset, *project.lineage[AssetKey(asset)]):
                    with store.lock((own := Node(asset, node.partition)).path):
                        store.refs.retire(own)
        elif not draft.cost:
            return draft
        with store.lock(node.path):
            planned = self._plan.states[node]
            outcome = self._publish(manifest, draft.cost or Cost())
        unchanged = planned.condition == "fresh" and outcome.state == planned
        return Outcome(node, planned) if unchanged else outcome


def _steps(project: Project, plan: Plan) -> dict[_Step, list[_Step]]:
    """What each step waits for. Partitions that are judged together are drafted, then judged, and then finished."""
    steps: dict[_Step, list[_Step]] = {}
    for node, needs in plan.needs.items():
        inputs: list[_Step] = [("finish", source) for source in dict.fromkeys([*project.inputs(node), *needs])]
        if project.assets[node.asset].judged_together:
            steps["draft", node] = inputs
            steps.setdefault(("judge", Node(node.asset)), []).append(("draft", node))
            inputs = [("judge", Node(node.asset))]
        steps["finish", node] = inputs
    return steps


def drain(waiting: "queue.SimpleQueue[Item | None]") -> Iterator[list[Item]]:
    """Each time, all that has arrived, until None does."""
    while True:
        items = [waiting.get(), *(waiting.get() for _ in range(waiting.qsize()))]
        yield [item for item in items if item is not None]
        if items[-1] is None:
            return


def _message(error: Exception) -> str:
    return str(error) if isinstance(error, UserError) else "".join(traceback.format_exception(error))
