"""Which work the sensor asks for, and when.

Only causes are watched: the nodes that are not fresh though all they need is. A cause is due once it looks the same at
two ticks running, so a file that is still being written waits. It is tried a bounded number of times, counted anew
whenever it changes. All that follows from a cause goes, or waits, with it.
"""

from collections.abc import Collection
from dataclasses import dataclass, field

import msgspec

from data_assets.errors import TransientError, UserError
from data_assets.pipeline.discovery import listing_stamp, pending_sources
from data_assets.pipeline.plan import Plan, make_plan
from data_assets.pipeline.project import Project
from data_assets.pipeline.retiring import leftovers
from data_assets.store.hashing import digest
from data_assets.store.refs import Node

RETRY_SECONDS = (300, 3600)  # After a run that left a cause as it was, with no lasting failure to show for it.
_TRIES = 1 + len(RETRY_SECONDS)


class Sighting(msgspec.Struct, frozen=True, array_like=True):
    signature: str
    tries: int = 0
    last_try: float = 0


@dataclass
class Review:
    earlier: dict[str, Sighting]
    now: float
    sightings: dict[str, Sighting] = field(default_factory=dict)  # For the next tick.
    due: dict[str, str] = field(default_factory=dict)  # Each cause to act on, and what it is.
    waiting: dict[str, str] = field(default_factory=dict)  # Each other cause, and what it waits for.
    nodes: list[Node] = field(default_factory=list)  # What to build.

    def weigh(self, cause: str, reason: str, signature: str, tries: int = _TRIES, *, tried: bool = False) -> bool:
        """Whether the cause is due. One that is `tried` when first seen waits for a change."""
        seen = self.earlier.get(cause)
        reason = reason.partition("\n")[0]
        settled = seen is not None and seen.signature == signature
        if not (seen and settled):
            seen = Sighting(signature, _TRIES if tried and not seen else 0)
        if seen.tries >= tries:
            self.waiting[cause] = f"waits for a change ({reason})"
        elif not settled:
            self.waiting[cause] = f"waits a tick, in case it is still changing ({reason})"
        elif seen.tries and self.now < seen.last_try + RETRY_SECONDS[seen.tries - 1]:
            self.waiting[cause] = f"will be tried again ({reason})"
        else:
            self.due[cause], seen = reason, Sighting(signature, seen.tries + 1, self.now)
        self.sightings[cause] = seen
        return cause in self.due


def review(
    project: Project, recorded: set[str], earlier: dict[str, Sighting], now: float, cancelled: Collection[str] = ()
) -> Review:
    """`recorded` are the manifests that Dagster shows, and `cancelled` the nodes of a run that a user just stopped."""
    result = Review({cause: seen for cause, seen in earlier.items() if cause not in cancelled}, now)
    config, nodes = digest(project.config.model_dump(mode="json")), project.nodes()
    plan = _plan(project, nodes)
    held: set[Node] = set()
    for node, state in plan.states.items():
        unrecorded = state.manifest.id if state.manifest and state.manifest.id not in recorded else None
        if state.condition == "fresh":
            wanted = unrecorded is not None and result.weigh(str(node), "not yet shown here", unrecorded)
        elif any(plan.states[need].condition != "fresh" for need in plan.needs[node]):
            wanted = held.isdisjoint(plan.needs[node])
        else:
            lasting = state.condition == "failed" and not isinstance(state.error, TransientError)
            tried = str(node) in cancelled or (lasting and not unrecorded and not state.error)
            signature = digest(config, _inputs(project, plan, node))
            wanted = result.weigh(str(node), state.reason, signature, 1 if lasting else _TRIES, tried=tried)
        if wanted:
            result.nodes.append(node)
        elif state.condition != "fresh":
            held.add(node)
    if left := sorted(map(str, leftovers(project))):
        result.weigh(left[0], "it has left the project", digest(config, left))
    return result


def _plan(project: Project, nodes: list[Node]) -> Plan:
    try:
        return make_plan(project, nodes)
    except UserError:
        if not pending_sources(project):
            raise
        return make_plan(project, project.nodes(["raw"]))  # `train_on` may name a partition that is yet to be found.


def _inputs(project: Project, plan: Plan, node: Node) -> object:
    if node.partition and not plan.needs[node]:
        try:
            return listing_stamp(project, node.partition)
        except (UserError, OSError) as error:
            return str(error)
    manifests = (plan.states[need].manifest for need in plan.needs[node])
    return [manifest.id for manifest in manifests if manifest]
