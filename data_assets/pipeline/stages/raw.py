"""`raw`: which files a partition is made of."""

from typing import Any

from data_assets.config.project import Config
from data_assets.errors import TransientError, UserError
from data_assets.pipeline.context import Context
from data_assets.pipeline.inventory import Inventory
from data_assets.pipeline.once import Once
from data_assets.pipeline.partitions import found_keys, source_name
from data_assets.pipeline.raw_files import gather
from data_assets.pipeline.stage import Output, Stage
from data_assets.store.layout import Store
from data_assets.store.manifests import Manifest
from data_assets.store.surveys import read_survey


class Raw(Stage):
    asset = "raw"
    description = "The source's files, each with its size and hash. Downloads are kept; local files are not copied."

    def __init__(self, config: Config, store: Store) -> None:
        super().__init__(config, store)
        # The partitions of one field all have the whole source's files.
        self._inventories: Once[Inventory] = Once()
        self._outputs: Once[Output] = Once()

    def _inventory(self, partition: str | None) -> Inventory:
        name = source_name(self.config, str(partition))
        inventory = Inventory(self.config, self.store, name, partition)
        return self._inventories.get(name, lambda: inventory) if inventory.source.partition_by_field else inventory

    def settings(self, partition: str | None) -> dict[str, Any]:
        return self._inventory(partition).settings

    def outside_change(self, partition: str | None, built: Manifest | None) -> str | None:
        inventory = self._inventory(partition)
        if inventory.source.is_partitioned and partition == inventory.name:
            found_keys(self.config, self.store, inventory.name)  # It may stand for a source that has failed.
        change = _remote_change(inventory, built) if inventory.source.is_remote else _local_change(inventory, built)
        if change:
            inventory.splits()  # A file in no split is reported now, and for as long as it is there.
        if not self._is_searched(inventory):
            return change or "its partitions have to be found again"
        return change

    def _is_searched(self, inventory: Inventory) -> bool:
        """Whether the source's keys are known to be complete. Raises what stopped the search for them."""
        source = inventory.source
        if not source.is_partitioned or (source.partition_by_folder and (inventory.remote or not source.is_remote)):
            return True
        search = read_survey(self.store, inventory.name).search
        if not search or search.subject != inventory.version:
            return False
        if search.error:
            raise (TransientError if search.may_pass else UserError)(search.error)
        return True

    def build(self, context: Context) -> Output:
        inventory = self._inventory(context.partition)
        if not self._is_searched(inventory):
            raise TransientError(f"{inventory.name} has changed since its partitions were found. Build again.")
        if inventory.source.partition_by_field:
            return self._outputs.get(inventory.name, lambda: gather(context, inventory))
        return gather(context, inventory)


def _local_change(inventory: Inventory, built: Manifest | None) -> str | None:
    known = {file.path: file for file in built.sources} if built else {}
    stamps = inventory.local.stamps
    # Names and sizes first: they settle most edits without reading anything.
    changes = {
        "new": stamps.keys() - known.keys(),
        "removed": known.keys() - stamps.keys(),
        "changed": {path for path, stamp in stamps.items() if path in known and stamp[0] != known[path].size},
    }
    if not any(changes.values()):
        changes["changed"] = {path for path, found in inventory.hashes.items() if found != known[path].hash}
    return "; ".join(_name_files(what, paths) for what, paths in changes.items() if paths) or None


def _remote_change(inventory: Inventory, built: Manifest | None) -> str | None:
    if not inventory.remote:
        return "its server has not been asked for its files"
    if built and built.report.get("listing") == inventory.version:
        return None
    revision = inventory.remote.revision
    return f"new revision: {revision[:12]}" if revision else "its files have changed on the server"


def _name_files(what: str, paths: set[str]) -> str:
    return f"{what}: {min(paths)}" + (f" and {len(paths) - 1:,} more" if len(paths) > 1 else "")
