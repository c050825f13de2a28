"""Making a release: checking that all is current, and keeping the config and the steps that made it."""

import os
import shutil
from datetime import UTC, datetime
from functools import partial

import yaml

from data_assets.engine.plan import Plan, causes, leftovers, make_plan
from data_assets.engine.project import Project
from data_assets.errors import UserError
from data_assets.store.credentials import without_secrets
from data_assets.store.manifests import FORMAT_VERSION
from data_assets.store.releases import Release


def create_release(project: Project, name: str) -> Release:
    store, folder = project.store, project.config.file.parent
    store.releases.require_new(name)
    if not store.exists():
        raise UserError(f"nothing is built in {store.root} yet. Run `data-assets build`.")
    with store.writing(), store.lock("releases"):
        paths = {path for asset in project.assets.values() for path in asset.files_outside()}
        files = {
            os.path.relpath(path, folder): store.objects.write(".py", partial(shutil.copyfile, path))
            for path in sorted(paths)
        }
        # Afterwards, so that a step which is edited meanwhile makes the plan outdated.
        project = project.with_config(project.config)
        _require_current(project, plan := make_plan(project, project.nodes()))
        manifests = sorted(
            ((node, state.manifest.id) for node, state in plan.states.items() if state.manifest),
            key=lambda entry: entry[0].path,
        )
        store.objects.sync_names(list(files.values()))
        created = datetime.now(UTC).isoformat(timespec="microseconds")
        store.releases.add(release := Release(FORMAT_VERSION, name, created, manifests, _config_text(project), files))
    return release


def _require_current(project: Project, plan: Plan) -> None:
    """An asset that was never built may be left out, but not one that is built for only some partitions."""
    built = {node.asset for node, state in plan.states.items() if state.manifest}
    wrong = [node for node in plan.stale if plan.states[node].condition != "missing" or node.asset in built]
    for node in sorted(wrong, key=set(causes(plan, project)).__contains__, reverse=True):
        state = plan.states[node]
        raise UserError(
            f"a release needs a current build, and {node} is {state.condition}: {state.reason.splitlines()[0]}. "
            "Run `data-assets build` first."
        )
    for node in leftovers(project):
        raise UserError(f"{node} is no longer in the config, but is still in the store. Run `data-assets build` first.")
    if not built:
        raise UserError("nothing is built yet. Run `data-assets build`.")


def _config_text(project: Project) -> str:
    """The settings, and not the file, whose comments may hold anything."""
    given = project.config.model_dump(mode="json", exclude_unset=True, by_alias=True, exclude={"compute"})
    given |= {"patches": False} if project.config.patches is None else {}
    return yaml.safe_dump(without_secrets(given), sort_keys=False, allow_unicode=True)
