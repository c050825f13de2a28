"""Ceasing to serve the partitions and assets that the config no longer has."""

from data_assets.errors import UserError
from data_assets.pipeline.plan import make_plan
from data_assets.pipeline.project import Project
from data_assets.store.refs import Node


def leftovers(project: Project) -> list[Node]:
    wanted = set(project.nodes())
    return [
        node for node, ref in project.store.refs.all().items() if node not in wanted and (ref.latest or ref.failure)
    ]


def retire_leftovers(project: Project) -> list[Node]:
    """Call it after a build, to learn what is no longer served.

    It waits while something new is failing, since that may be a leftover's successor.
    """
    store = project.store
    if not (left := leftovers(project)):
        return []
    try:  # Since this build began, the project may have gained what another build has published.
        project = Project(project.config.file)
    except UserError:
        return []
    left = [node for node in leftovers(project) if node in left and project.store.root == store.root]
    plan = make_plan(project, project.nodes())
    if any(state.condition == "failed" and not store.refs.get(node).current for node, state in plan.states.items()):
        left = [node for node in left if not store.refs.get(node).current]
    served = [node for node in left if store.refs.get(node).current]
    for node in left:
        with store.writing(), store.lock(node.path):
            store.refs.retire(node)
    return served
