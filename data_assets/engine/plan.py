"""What is fresh, what is outdated and why, and what has left the config. Planning reads manifests, never data."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from data_assets.config.project import load_config
from data_assets.engine.checks import checks_key, explain, format_1_key
from data_assets.engine.project import Project
from data_assets.errors import UserError
from data_assets.store.hashing import digest
from data_assets.store.manifests import LostManifestError, Manifest, Recipe
from data_assets.store.refs import Node

Condition = Literal["fresh", "missing", "outdated", "failed"]
# Keys of a report, each there only where it applies.
JUDGED_WITH = "judged_with"  # The data version of each other partition that a failed verdict rests on.
RELIES_ON = "relies_on"  # The partitions that serve what this one leaves out.


@dataclass(frozen=True)
class State:
    condition: Condition
    reason: str = ""
    manifest: Manifest | None = None  # The last one built.
    error: Exception | None = None  # Raised just now, as opposed to recorded by an earlier build.
    blocked: bool = False  # It waits for something that has failed.

    @property
    def is_failing(self) -> bool:
        return self.blocked or self.condition == "failed"


@dataclass(frozen=True)
class Plan:
    states: dict[Node, State]  # The targets and all they need, each after what it needs.
    needs: dict[Node, list[Node]]

    @property
    def stale(self) -> list[Node]:
        return [node for node, state in self.states.items() if state.condition != "fresh"]


def make_plan(project: Project, targets: Sequence[Node]) -> Plan:
    plan = Plan({}, {})

    def visit(node: Node) -> None:
        if node in plan.states:
            return
        for source in project.inputs(node):
            visit(source)
        state, needs = assess(project, node, plan.states), awaited(project, node, plan.states)
        if state.condition != "fresh":
            needs += project.training(node)
            for source in needs:
                visit(source)
        plan.states[node], plan.needs[node] = state, needs

    for target in targets:
        visit(target)
    return plan


def awaited(project: Project, node: Node, states: Mapping[Node, State]) -> list[Node]:
    """The inputs that must be fresh before the node can be built."""
    waits = not project.assets[node.asset].stand_in
    return [source for source in project.inputs(node) if waits or not states[source].is_failing]


def input_manifests(project: Project, node: Node, states: Mapping[Node, State]) -> list[Manifest]:
    stand_in = project.assets[node.asset].stand_in
    manifests = (
        project.store.current(Node(stand_in, source.partition))
        if stand_in and states[source].is_failing
        else states[source].manifest
        for source in project.inputs(node)
    )
    return [manifest for manifest in manifests if manifest]


def recipe_for(project: Project, node: Node, inputs: Sequence[Manifest]) -> Recipe:
    asset = project.assets[node.asset]
    settings: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(asset.settings(node.partition)))
    if fitted := asset.scope == "fitted":
        settings["retrains"] = max(project.store.retrains.get(node.asset, settings) or 0, project.retrains.get(node, 0))
    input_ids = {str(m.asset if node.partition else Node(m.asset, m.partition)): m.id for m in inputs}
    return Recipe(0 if fitted else asset.version, settings, input_ids, checks_key(project.checks[node.asset]))


def assess(project: Project, node: Node, upstream: Mapping[Node, State]) -> State:
    """The state of one node, given those of its inputs."""
    store = project.store
    ref = store.refs.get(node)
    try:
        manifest = store.manifests.read(ref.latest) if ref.latest else None
    except LostManifestError as error:
        return State("outdated", str(error))
    if stale := [source for source in awaited(project, node, upstream) if upstream[source].condition != "fresh"]:
        cause = f"{stale[0].asset if node.partition else stale[0]} is {upstream[stale[0]].condition}"
        blocked = any(upstream[source].is_failing for source in stale)
        return State("outdated" if manifest else "missing", cause, manifest, blocked=blocked)
    try:
        recipe = recipe_for(project, node, input_manifests(project, node, upstream))
        change = project.assets[node.asset].outside_change(node.partition, manifest)
    except (UserError, OSError) as error:
        return State("failed", str(error), manifest, error)
    if ref.failure and ref.failure.recipe == digest(recipe):
        return State("failed", ref.failure.message, manifest)
    if not manifest:
        return State("missing", "not built yet")
    if reason := _difference(manifest.recipe, recipe) or change:
        return State("outdated", reason, manifest)
    if manifest.recipe.checks != recipe.checks and manifest.recipe.checks != format_1_key(project.checks[node.asset]):
        return State("outdated", "its checks changed", manifest)
    if ref.failure:
        return State("outdated", "a build with other inputs or settings failed since", manifest)
    if lost := sum(not store.objects.holds(file) for file in manifest.files):
        return State("outdated", f"{lost} of its files missing or damaged", manifest)
    for key, version in manifest.report.get(JUDGED_WITH, {}).items():
        if key not in project.partitions or version not in _versions(project, Node(node.asset, key)):
            return State("outdated", f"{key}, which it was checked against, changed", manifest)
    return state_of(project, manifest)


def _versions(project: Project, node: Node) -> list[str]:
    """Of the data that was built last, and of that which is served."""
    with suppress(LostManifestError):
        ref = project.store.refs.get(node)
        return [project.store.manifests.read(each).data_version for each in (ref.latest, ref.current) if each]
    return []


def state_of(project: Project, manifest: Manifest) -> State:
    """The state of a node whose manifest is up to date."""
    reasons = [explain(verdict, project.checks[manifest.asset]) for verdict in manifest.failures]
    return State("failed" if reasons else "fresh", "\n".join(reasons), manifest)


def _difference(built: Recipe, wanted: Recipe) -> str | None:
    if settings := _changed(built.settings, wanted.settings):
        return "retraining was asked for" if settings == "retrains" else f"settings changed: {settings}"
    if inputs := _changed(built.inputs, wanted.inputs):
        return f"{inputs} changed"
    return "this release builds it differently" if built.version != wanted.version else None


def _changed(old: Mapping[str, Any], new: Mapping[str, Any]) -> str:
    return ", ".join(sorted(name for name in {*old, *new} if old.get(name, ...) != new.get(name, ...)))


def causes(plan: Plan, project: Project) -> list[Node]:
    """The nodes that are not fresh though their inputs are. All else that is stale follows from them."""
    states = plan.states
    return [n for n in plan.stale if all(states[need].condition == "fresh" for need in awaited(project, n, states))]


def moved_on(project: Project, manifest: Manifest, stale: Collection[Node] = ()) -> list[str]:
    """The partitions whose data is not what a fitted asset was fitted on. That does not outdate it."""
    if not (fitted_on := manifest.report.get("fitted_on")):
        return []
    asset = project.assets[manifest.asset]
    now: dict[str, str | None] = {}
    for data in filter(project.is_partitioned, asset.upstream):
        for key in asset.train_on or project.partitions:
            now[key] = None
            with suppress(LostManifestError):
                if Node(data, key) not in stale and (current := project.store.current(Node(data, key))):
                    now[key] = current.data_version
    return sorted(key for key in {*now, *fitted_on} if now.get(key) != fitted_on.get(key))


def kept_fit_note(project: Project, manifest: Manifest, stale: Collection[Node] = ()) -> str | None:
    if not (keys := moved_on(project, manifest, stale)):
        return None
    changed = ", ".join(keys[:5]) + " and others" * (len(keys) > 5)
    return f"{manifest.asset} stays as it is, though {changed} changed since it was fitted."


def leftovers(project: Project) -> list[Node]:
    """What the store serves, or has tried to build, and the config no longer has."""
    refs, wanted = project.store.refs.all(), set(project.nodes())
    return [node for node, ref in refs.items() if node not in wanted and (ref.latest or ref.failure)]


def retire_leftovers(project: Project) -> list[Node]:
    """Call it after a build, to learn what is no longer served.

    It waits while something new is failing, since that may be a leftover's successor, and for as long as a served
    partition relies on a leftover one.
    """
    store = project.store
    if not (left := leftovers(project)):
        return []
    try:  # Since this build began, the project may have gained what another build has published.
        project = project.with_config(load_config(project.config.file))
    except UserError:
        return []
    left = [node for node in leftovers(project) if node in left and project.store.root == store.root]
    plan = make_plan(project, project.nodes())
    if any(state.condition == "failed" and not store.refs.get(node).current for node, state in plan.states.items()):
        left = [node for node in left if not store.refs.get(node).current]
    relied_on = {
        Node(node.asset, key)
        for node in plan.states
        if node.partition
        for key in _relies_on(project, node)
        if key not in project.partitions
    }
    left = [node for node in left if node not in relied_on]
    served = [node for node in left if store.refs.get(node).current]
    for node in left:
        with store.writing(), store.lock(node.path):
            store.refs.retire(node)
    return served


def _relies_on(project: Project, node: Node) -> list[str]:
    with suppress(LostManifestError):
        if served := project.store.current(node):
            lineage = project.store.manifests.lineage(served).values()
            return [key for manifest in lineage for key in manifest.report.get(RELIES_ON, ())]
    return []
