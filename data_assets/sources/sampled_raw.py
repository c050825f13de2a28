"""`raw` for `build --sample`, which hashes and reads only a few files of a large source."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from data_assets.sources.partitions import Inventory, source_name
from data_assets.sources.raw import Raw
from data_assets.sources.splits import TRAIN
from data_assets.store.fingerprints import fingerprints
from data_assets.store.hashing import digest

_ENOUGH_BYTES = 64_000_000


class _FewFiles(Inventory):
    @cached_property
    def _chosen(self) -> set[str]:
        """Training files from across the source: no more than the documents wanted, since each may be one."""
        splits, chosen, size = super().splits(), set[str](), 0
        for path in sorted([path for path in splits if splits[path] in (TRAIN, "")] or splits, key=digest):
            if len(chosen) == self.source.limit or size > _ENOUGH_BYTES:
                break
            chosen.add(path)
            size += self.local.stamps[path][0]
        return chosen

    @cached_property
    def hashes(self) -> dict[str, str]:
        stamps = {path: self.local.stamps[path] for path in self._chosen}
        hashes = fingerprints(self._store, self._partition or self.name, stamps, self.local.root)
        return dict.fromkeys(self.local.stamps, "") | hashes

    def splits(self, members: Mapping[str, Sequence[str]] = {}) -> dict[str, str]:
        return {path: split for path, split in super().splits(members).items() if path in self._chosen}


class SampledRaw(Raw):
    """Its sources have a `limit`."""

    def _inventory(self, partition: str | None) -> Inventory:
        source = self.config.sources[name := source_name(self.config, str(partition))]
        if source.is_remote or source.partition_by_field or source.skip or source.sample_rate < 1:
            return super()._inventory(partition)
        return _FewFiles(self.config, self.store, name, partition)
