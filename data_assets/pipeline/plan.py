"""What is fresh, what is outdated and why. Planning reads manifests and file stamps, never data."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from data_assets.errors import UserError
from data_assets.pipeline.project import Project
from data_assets.pipeline.stage import FittedStage
from data_assets.quality.advice import ADVICE
from data_assets.store.hashing import digest
from data_assets.store.manifests import LostManifestError, Manifest, Recipe, Verdict
from data_assets.store.refs import Node

Condition = Literal["fresh", "missing", "outdated", "failed"]


@dataclass(frozen=True)
class State:
    condition: Condition
    reason: str = ""
    manifest: Manifest | None = None  # The last one built.
    error: Exception | None = None  # Raised just now, as opposed to recorded by an earlier build.


def recipe_for(project: Project, node: Node, inputs: Mapping[str, Manifest]) -> Recipe:
    stage = project.stages[node.asset]
    settings: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(stage.settings(node.partition)))
    if fitted := project.is_fitted(node.asset):
        settings["retrains"] = max(project.store.retrains.get(node.asset, settings) or 0, project.retrains.get(node, 0))
    input_ids = {asset: manifest.id for asset, manifest in inputs.items()}
    return Recipe(0 if fitted else stage.version, settings, input_ids, digest(project.checks[node.asset]))


def assess(project: Project, node: Node, upstream: Mapping[Node, State]) -> State:
    """The state of one node, given those of its inputs."""
    store = project.store
    ref = store.refs.get(node)
    try:
        manifest = store.manifests.read(ref.latest) if ref.latest else None
    except LostManifestError as error:
        return State("outdated", str(error))
    inputs = {}
    for source in project.inputs(node):
        state = upstream[source]
        if state.condition != "fresh" or not state.manifest:
            return State("outdated" if manifest else "missing", f"{source.asset} is {state.condition}", manifest)
        inputs[source.asset] = state.manifest
    try:
        recipe = recipe_for(project, node, inputs)
        change = project.stages[node.asset].outside_change(node.partition, manifest)
    except (UserError, OSError) as error:
        return State("failed", str(error), manifest, error)
    if ref.failure and ref.failure.recipe == digest(recipe):
        return State("failed", ref.failure.message, manifest)
    if not manifest:
        return State("missing", "not built yet")
    if reason := _difference(manifest.recipe, recipe) or change:
        return State("outdated", reason, manifest)
    if ref.failure:
        return State("outdated", "a build with other inputs or settings failed since", manifest)
    if lost := sum(not store.objects.holds(file) for file in manifest.files):
        return State("outdated", f"{lost} of its files missing or damaged", manifest)
    return state_of(manifest)


def state_of(manifest: Manifest) -> State:
    """The state of a node whose manifest is up to date."""
    if not manifest.failures:
        return State("fresh", "", manifest)
    return State("failed", "\n".join(map(explain_verdict, manifest.failures)), manifest)


def explain_verdict(verdict: Verdict) -> str:
    # Double quotes read better around SQL, where the shell leaves them alone.
    quoted = shlex.quote(verdict.sql) if re.search(r'["$`!]|\\(\\|\n|$)', verdict.sql) else f'"{verdict.sql}"'
    lines = [f"check {verdict.name}: {verdict.detail}", *verdict.examples, f"data-assets sql --failed {quoted}"]
    if advice := ADVICE.get(verdict.name):
        lines.append(advice)
    return "\n  ".join(lines)


def _difference(built: Recipe, wanted: Recipe) -> str | None:
    if settings := _changed(built.settings, wanted.settings):
        return "retraining was asked for" if settings == "retrains" else f"settings changed: {settings}"
    if inputs := _changed(built.inputs, wanted.inputs):
        return f"{inputs} changed"
    if built.version != wanted.version:
        return "this release builds it differently"
    return "its checks changed" if built.checks != wanted.checks else None


def _changed(old: Mapping[str, Any], new: Mapping[str, Any]) -> str:
    return ", ".join(sorted(name for name in {*old, *new} if old.get(name, ...) != new.get(name, ...)))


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
        needs = project.inputs(node)
        for source in needs:
            visit(source)
        state = assess(project, node, plan.states)
        if state.condition != "fresh":
            needs += project.training(node)
            for source in needs:
                visit(source)
        plan.states[node], plan.needs[node] = state, needs

    for target in targets:
        visit(target)
    return plan


def causes(plan: Plan, project: Project) -> list[Node]:
    """The nodes that are not fresh though their inputs are. All else that is stale follows from them."""
    return [node for node in plan.stale if all(plan.states[need].condition == "fresh" for need in project.inputs(node))]


def moved_on(plan: Plan, project: Project, node: Node) -> list[str]:
    """The partitions whose data is not what a fitted asset was fitted on. That does not outdate it."""
    manifest = plan.states[node].manifest
    if not manifest or not (fitted_on := manifest.report.get("fitted_on")):
        return []
    stage = project.stages[node.asset]
    assert isinstance(stage, FittedStage)
    data = next(asset for asset in stage.upstream if not project.is_fitted(asset))
    now = {
        str(source.partition): state.manifest.data_version if state.manifest and state.condition == "fresh" else None
        for source in (Node(data, key) for key in stage.train_on or project.partitions)
        if (state := plan.states.get(source))
    }
    return sorted(key for key in {*now, *fitted_on} if now.get(key) != fitted_on.get(key))
