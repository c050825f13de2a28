"""Two sensors: one asks for the work that changes call for, and one keeps Dagster's picture of the store true.

Which work the sensor asks for, and when.
Only causes are watched: the nodes that are not fresh though all they need is. A cause is due once it looks the same at
two ticks running, so a file that is still being written waits. It is tried a bounded number of times, counted anew
whenever it changes. All that follows from a cause goes, or waits, with it.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import groupby, islice
from typing import Any

import dagster as dg
import msgspec

from data_assets.engine.build import Outcome
from data_assets.engine.plan import Plan, leftovers, make_plan
from data_assets.engine.project import Project
from data_assets.errors import TransientError, UserError
from data_assets.orchestration.events import Reporter
from data_assets.orchestration.names import PARTITION_TAG, RANGE_TAGS, Names
from data_assets.orchestration.runs import fail_dead_runs
from data_assets.sources.discovery import listing_stamp, pending_sources
from data_assets.store.hashing import digest
from data_assets.store.refs import Node

RETRY_SECONDS = (300, 3600)  # After a run that left a cause as it was, with no lasting failure to show for it.
_TRIES = 1 + len(RETRY_SECONDS)


class Attempts(msgspec.Struct, frozen=True, array_like=True):
    signature: str  # Of the cause as it was last seen.
    tries: int = 0
    last_try: float = 0


@dataclass
class Review:
    earlier: dict[str, Attempts]
    now: float
    attempts: dict[str, Attempts] = field(default_factory=dict)  # For the next tick.
    due: dict[str, str] = field(default_factory=dict)  # Each cause to act on, and what it is.
    waiting: dict[str, str] = field(default_factory=dict)  # Each other cause, and what it waits for.
    nodes: list[Node] = field(default_factory=list)  # What to build.

    def is_due(self, cause: str, reason: str, signature: str, tries: int = _TRIES, *, tried: bool = False) -> bool:
        """A cause that is `tried` when first seen waits for a change."""
        seen = self.earlier.get(cause)
        reason = reason.partition("\n")[0]
        unchanged = seen is not None and seen.signature == signature
        if not (seen and unchanged):
            seen = Attempts(signature, _TRIES if tried and not seen else 0)
        if seen.tries >= tries:
            self.waiting[cause] = f"waits for a change ({reason})"
        elif not unchanged:
            self.waiting[cause] = f"waits a tick, in case it is still changing ({reason})"
        elif seen.tries and self.now < seen.last_try + RETRY_SECONDS[seen.tries - 1]:
            self.waiting[cause] = f"will be tried again ({reason})"
        else:
            self.due[cause], seen = reason, Attempts(signature, seen.tries + 1, self.now)
        self.attempts[cause] = seen
        return cause in self.due


def review(
    project: Project,
    red: Callable[[str], set[Node]],
    earlier: dict[str, Attempts],
    now: float,
    cancelled: Collection[str] = (),
) -> Review:
    """`red` gives the nodes of an asset that Dagster shows as failed. A user has just stopped `cancelled`."""
    result = Review({cause: seen for cause, seen in earlier.items() if cause not in cancelled}, now)
    config, plan, red = digest(project.config.model_dump(mode="json")), plan_everything(project), cache(red)
    held: set[Node] = set()
    for node in plan.stale:
        state = plan.states[node]
        if any(plan.states[need].condition != "fresh" for need in plan.needs[node]):
            wanted = held.isdisjoint(plan.needs[node])
        else:
            lasting = state.condition == "failed" and not isinstance(state.error, TransientError)
            # What failed elsewhere is tried once here, which turns it red.
            cause = f"{node} (failed elsewhere)" if lasting and node not in red(node.asset) else str(node)
            tried = str(node) in cancelled or (lasting and cause == str(node))
            signature = digest(config, _inputs(project, plan, node))
            wanted = result.is_due(cause, state.reason, signature, 1 if lasting else _TRIES, tried=tried)
        result.nodes.append(node) if wanted else held.add(node)
    if left := sorted(map(str, leftovers(project))):
        result.is_due(left[0], "it has left the project", digest(config, left))
    return result


def plan_everything(project: Project) -> Plan:
    try:
        return make_plan(project, project.nodes())
    except UserError:
        if not pending_sources(project):
            raise
        # `train_on` may name a partition that is yet to be found.
        return make_plan(project, project.nodes(list(project.assets)[:1]))


def _inputs(project: Project, plan: Plan, node: Node) -> object:
    try:
        if node.partition and not plan.needs[node]:
            return listing_stamp(project, node.partition)
        settings = project.assets[node.asset].settings(node.partition)  # They may stand for files outside the config.
    except (UserError, OSError) as error:
        return str(error)
    manifests = (plan.states[need].manifest for need in plan.needs[node])
    return settings, [manifest.id for manifest in manifests if manifest]


SENSOR_TAG = "dagster/sensor_name"
_TICK_SECONDS = 15
_CAUSES_SHOWN = 5
_EVENTS_PER_TICK = 1000  # Dagster gives a tick a minute.


class _Cursor(msgspec.Struct):
    attempts: dict[str, Attempts] = {}
    last_cancelled: int = 0


def change_sensor(names: Names, loaded: Project, jobs: Sequence[Any]) -> dg.SensorDefinition:
    @dg.sensor(
        name=names.of("build_changes"),
        jobs=jobs,
        minimum_interval_seconds=_TICK_SECONDS,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Rebuilds whatever a new, changed or removed file, or an edit to the config, affects.",
    )
    def build_changes(context: dg.SensorEvaluationContext) -> list[dg.RunRequest] | dg.SkipReason:
        instance, cursor = context.instance, msgspec.json.decode(context.cursor or "{}", type=_Cursor)
        try:
            if names.is_building(instance, project := names.project()):
                return dg.SkipReason("A run is under way.")
            names.sync_partitions(instance, project, spare_new=True)
            order = list(instance.get_dynamic_partitions(names.of("partition")))
            stopped = dg.RunsFilter(
                statuses=[dg.DagsterRunStatus.CANCELED], tags={SENSOR_TAG: names.of("build_changes")}
            )
            records = [
                each for each in instance.get_run_records(stopped, 100) if each.storage_id > cursor.last_cancelled
            ]
            cancelled = {node for each in records for node in _nodes_of(names, project, each.dagster_run, order)}
            found = review(project, Reporter(names, project, instance).failed, cursor.attempts, time.time(), cancelled)
        except (UserError, OSError) as error:
            return dg.SkipReason(f"Nothing can be built: {error}")
        last = max([cursor.last_cancelled, *(record.storage_id for record in records)])
        context.update_cursor(msgspec.json.encode(_Cursor(found.attempts, last)).decode())
        if not found.due:
            return dg.SkipReason(_listed(found.waiting) or "Everything is fresh.")
        tags = {"why": _listed(found.due)}
        # Only a run of assets can turn a partition red, and it can select only what Dagster knows of.
        if found.nodes and all(node.asset in loaded.assets for node in found.nodes) and not pending_sources(project):
            return list(_asset_runs(names, loaded, found.nodes, order, tags))
        config = {"ops": {names.of("build"): {"config": {"only": list(map(str, found.nodes))}}}}
        return [dg.RunRequest(job_name=names.of("update"), run_config=config, tags=tags)]

    return build_changes


def _asset_runs(
    names: Names, project: Project, nodes: Sequence[Node], order: Sequence[str], tags: dict[str, str]
) -> Iterator[dg.RunRequest]:
    """One for each range of partitions that need the same assets. The first also has those with no partition."""
    keys, needed = names.keys(project), defaultdict(list)
    for node in nodes:
        needed[node.partition].append(keys[node.asset])
    unpartitioned = needed.pop(None, [])
    for assets, (first, *rest) in groupby(order, needed.get):
        if assets:
            yield dg.RunRequest(
                job_name=names.of("all_assets"),
                asset_selection=[*assets, *unpartitioned],
                tags=tags | (dict(zip(RANGE_TAGS, (first, rest[-1]), strict=True)) if rest else {PARTITION_TAG: first}),
            )
            unpartitioned = []
    if unpartitioned:
        yield dg.RunRequest(job_name=names.of("all_assets"), asset_selection=unpartitioned, tags=tags)


def _nodes_of(names: Names, project: Project, run: dg.DagsterRun, order: list[str]) -> list[str]:
    """What a run of the sensor was to build."""
    if run.job_name == names.of("update"):
        config: Any = run.run_config
        return list(config["ops"][names.of("build")]["config"]["only"])
    ends = [run.tags.get(tag, run.tags.get(PARTITION_TAG)) for tag in RANGE_TAGS]
    places = [order.index(key) for key in ends if key in order]
    partitions = [None, *order[places[0] : places[-1] + 1]] if places else [None]
    assets = [asset for asset, key in names.keys(project).items() if key in (run.asset_selection or ())]
    return [str(Node(asset, partition)) for asset in assets for partition in partitions]


def _listed(causes: Mapping[str, str]) -> str:
    shown = [f"{cause}: {text[:200]}" for cause, text in islice(causes.items(), _CAUSES_SHOWN)]
    return "; ".join(shown) + (f"; and {len(causes) - len(shown):,} more" if len(causes) > len(shown) else "")


def upkeep_sensor(names: Names, loaded: Project) -> dg.SensorDefinition:
    @dg.sensor(
        name=names.of("upkeep"),
        minimum_interval_seconds=_TICK_SECONDS,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Keeps partitions, materializations and checks in step with the store, and fails killed runs.",
    )
    def upkeep(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        fail_dead_runs(loaded.store, context.instance)
        try:
            project = names.project()
            sent = msgspec.json.decode(context.cursor or "{}", type=dict[str, str])
            context.update_cursor(msgspec.json.encode(reconcile(names, project, context.instance, sent)).decode())
        except (UserError, OSError) as error:
            return dg.SkipReason(f"The project stays as it was: {error}")
        if project.assets.keys() != loaded.assets.keys():
            return dg.SkipReason("The config has other assets now. Press Reload definitions to see them.")
        return dg.SkipReason("Dagster shows the store as it is.")

    return upkeep


def reconcile(names: Names, project: Project, instance: dg.DagsterInstance, sent: dict[str, str]) -> dict[str, str]:
    """Report what changed with no run here: a build elsewhere, an edited file, a removed source or a wiped asset.

    `sent` has a digest of each asset's checks as they were last reported, and the result is that for the next call.
    """
    names.sync_partitions(instance, project, spare_new=True)
    if names.is_building(instance, project):
        return sent
    states, reporter = plan_everything(project).states, Reporter(names, project, instance)
    shown = {node: version for asset in project.assets for node, version in reporter.shown(asset).items()}
    unshown = [
        Outcome(node, state)
        for node, state in states.items()
        if state.condition == "fresh" and state.manifest and shown.get(node) != state.manifest.data_version
    ]
    for event in reporter.materializations(unshown[:_EVENTS_PER_TICK]):
        instance.report_runless_asset_event(event)
    for event in reporter.refreshed_totals(states):
        instance.report_runless_asset_event(event)
    last_runs = {
        r.asset_entry.asset_key: r.asset_entry.last_run_id
        for r in instance.get_asset_records([*reporter.keys.values()])
    }
    digests = {}
    for key, grouped in groupby(reporter.evaluations(states, project.assets), lambda event: event.asset_key):
        events, latest, name = list(grouped), reporter.latest(key), key.to_user_string()
        digests[name] = digest(repr(events), latest and latest.storage_id, last_runs.get(key))
        for evaluation in events if digests[name] != sent.get(name) else ():
            instance.report_runless_asset_event(evaluation)
        # Dagster hides a check that is not, in whole seconds, later than another run's materialization.
        if latest and latest.run_id and time.time() < latest.timestamp + 1:
            del digests[name]
    return digests
