"""Finding the partitions of sources whose keys lie in their data or on another machine.

Under `partition_by_field` that means reading the source. The units that do so are the very ones that `chunks` asks for
afterwards, so each file is decoded once.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import msgspec

from data_assets.engine.context import Context, Progress
from data_assets.engine.project import Project
from data_assets.engine.workers import start_workers
from data_assets.errors import TransientError, UserError
from data_assets.sources.chunks import read_source
from data_assets.sources.keys import MAX_PARTITIONS, NO_VALUE, partition_key, too_many_partitions
from data_assets.sources.listing_cache import PartitionSearch, read_cache, update_cache
from data_assets.sources.partitions import Inventory, require_own_keys, source_name, sources_of
from data_assets.sources.raw import RawReport, gather
from data_assets.store.hashing import digest
from data_assets.store.manifests import Part, Recipe
from data_assets.store.refs import Node

_PARALLEL_LISTINGS = 8


def pending_sources(project: Project) -> list[str]:
    """The sources whose keys cannot be known without work, less those on which that work has failed for good."""
    return [each.name for each in _inventories(project, ()) if _is_pending(project, each, retry=False)]


def discover(project: Project, progress: Progress = lambda *_: None, partitions: Sequence[str] = ()) -> None:
    """Do that work, for all sources or for those of `partitions`. A source that fails shows as failed in a plan."""
    for inventory in _inventories(project, partitions):
        if _is_pending(project, inventory, retry=True):
            with project.store.writing(), project.store.lock(f"discovery/{inventory.name}"):
                update_cache(project.store, inventory.name, search=_search(project, inventory, progress))
            project.forget_sources()


def refresh_remote(project: Project, partitions: Sequence[str] = ()) -> dict[str, str]:
    """Ask remote sources what they hold now. Returns why, for each that gave no answer and so stays as it was."""

    def refresh(inventory: Inventory) -> str | None:
        try:
            inventory.list_remote()
        except UserError as error:
            return str(error)
        return None

    listed = [each for each in _inventories(project, partitions) if each.source.is_remote and each.remote]
    movable = [each for each in listed if each.remote and each.remote.revision != each.source.revision]
    with ThreadPoolExecutor(_PARALLEL_LISTINGS) as threads:
        problems = dict(zip(movable, threads.map(refresh, movable), strict=True))
    if movable:
        project.forget_sources()
    return {inventory.name: problem for inventory, problem in problems.items() if problem}


def listing_stamp(project: Project, name: str) -> str:
    """Changes when a file of this partition, or pending source, is touched. No file is read."""
    owner = source_name(project.config, name)
    inventory = Inventory(project.config, project.store, owner, None if name == owner else name)
    return digest(inventory.remote if inventory.source.is_remote else inventory.local.stamps)


def _inventories(project: Project, partitions: Sequence[str]) -> list[Inventory]:
    names = sources_of(project.config, partitions) if partitions else project.config.sources
    return [Inventory(project.config, project.store, name) for name in names]


def _is_pending(project: Project, inventory: Inventory, retry: bool) -> bool:
    source = inventory.source
    if not source.partition_by_field and not (source.partition_by_folder and source.is_remote and not inventory.remote):
        return False
    search = read_cache(project.store, inventory.name).search
    try:
        if not source.is_remote:
            _ = inventory.local
        if not search or search.subject != inventory.version:
            return True
    except (UserError, OSError):  # There is nothing to search, and a plan says why.
        return False
    return bool(search.error) and (retry or search.is_transient)


def _search(project: Project, inventory: Inventory, progress: Progress) -> PartitionSearch:
    keys: list[str] = []
    try:
        if inventory.source.is_remote and not inventory.remote:
            inventory.list_remote()
        if inventory.source.partition_by_field:
            keys = _field_keys(project, inventory, progress)
    except UserError as error:
        return PartitionSearch(inventory.version, error=str(error), is_transient=isinstance(error, TransientError))
    except OSError:  # A file cannot be opened. Planning meets the same error, and names it.
        return PartitionSearch("")
    return PartitionSearch(inventory.version, keys)


def _field_keys(project: Project, inventory: Inventory, progress: Progress) -> list[str]:
    config, store, name = project.config, project.store, inventory.name
    with closing(start_workers(config.compute, store)) as workers:

        def context(asset: str) -> Context:
            node, recipe = Node(asset, name), Recipe(0, {}, {}, "")
            return Context(store, node, recipe, {}, [], project.checks[asset], project.views, workers, progress)

        raw = gather(context("raw"), inventory)
        assert isinstance(raw.report, RawReport)
        parts = read_source(context("chunks"), config, raw.sources, raw.report, name)
    field = str(inventory.source.partition_by_field)
    keys = sorted({part.report["partition"] for part in parts})
    if not keys:
        raise UserError(f"{inventory.source.location} has no rows")
    if len(keys) > MAX_PARTITIONS:
        raise too_many_partitions(field)
    if keys == [partition_key(name, NO_VALUE)] and parts[0].counts["documents"]:
        raise UserError(f"no row has a value for {field}. The first has these fields: {_fields(project, parts[0])}.")
    require_own_keys(config, name, keys)
    return keys


def _fields(project: Project, part: Part) -> str:
    from data_assets.store.tables import read_kept

    first = read_kept(part.files, project.store.objects.path, ["meta"])["meta"][0].as_py()
    names = []
    for name, value in msgspec.json.decode(first).items():
        names += [f"{name}.{inner}" for inner in value] if isinstance(value, dict) and value else [name]
    return ", ".join(names[:30]) or "none but its text"
