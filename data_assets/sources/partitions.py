"""Which partitions a project has, which source each one comes from, and which files it holds."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from data_assets.config.project import Config
from data_assets.config.sources import Source
from data_assets.errors import UserError, suggest
from data_assets.sources.formats import format_of
from data_assets.sources.keys import folder_key, language_named
from data_assets.sources.listing import Listing, LocalSource
from data_assets.sources.listing_cache import RemoteListing, read_cache, update_cache
from data_assets.sources.splits import TRAIN, Splitter, is_split_folder, saved_splits, usual_splits
from data_assets.store.fingerprints import fingerprints
from data_assets.store.hashing import digest
from data_assets.store.layout import Store
from data_assets.store.manifests import LostManifestError

_LISTED_BY = {"config", "data_dir", "revision", "files", "exclude", "splits", "partition_by_folder"}
_PARTIAL = re.compile(r"(?:^|/)(partial-[\w.-]+|partial/[\w.-]+)/\d+\.parquet$")


class Inventory:
    """Of a whole source or, under `partition_by_folder`, of one `partition`. It looks once, and remembers."""

    def __init__(self, config: Config, store: Store, name: str, partition: str | None = None) -> None:
        self.name, self.source = name, config.sources[name]
        self._config, self._store = config, store
        self._partition = partition if self.source.partition_by_folder else None

    @property
    def settings(self) -> dict[str, Any]:
        """Those that decide the source's documents. None holds a credential."""
        ignored = {"path", "hub", "storage_options", "language", "domain", "selection", "deps"}
        return {"hub" if self.source.hub else "path": self.source.location} | self.source.chosen(exclude=ignored)

    def _holds(self, top_folder: str) -> bool:
        return not self._partition or folder_key(self.name, top_folder) == self._partition

    def top_folders(self) -> list[str]:
        if not self.source.is_remote:
            return self._local.top_folders() or list(self.local.stamps)  # With no files, that raises.
        return list({_top_folder(file.path) for file in self.remote.files}) if self.remote else []

    def is_emptied(self, manifest_id: str) -> bool:
        """Whether the folder of a partition that now has no files is still there, as that of an unmounted disk is."""
        if self.source.is_remote:
            return False
        try:
            built = self._store.manifests.read(manifest_id)
        except LostManifestError:
            return False
        local = self._local
        paths = (
            file.path for file in built.sources if folder_key(self.name, _top_folder(file.path)) == built.partition
        )
        return any("/" in path and local.would_take(path) for path in paths)

    @property
    def _local(self) -> LocalSource:
        source, location = self.source, self._config.resolve(str(self.source.path))
        return LocalSource(location, source.files, source.exclude, any_ending=bool(source.format))

    @cached_property
    def local(self) -> Listing:
        return self._local.listing(self._holds)

    @cached_property
    def hashes(self) -> dict[str, str]:
        """Of the local files."""
        return fingerprints(self._store, self._partition or self.name, self.local.stamps, self.local.root)

    @cached_property
    def remote(self) -> RemoteListing | None:
        """The last listing, if there is one for these settings."""
        listing = read_cache(self._store, self.name).listing
        if not listing or listing.settings != self._listing_settings:
            return None
        if self.source.hub and not listing.text_rows:  # From a release that took less from the dataset's card.
            all_held_out = all(file.split not in (None, TRAIN) for file in listing.files) and not self.source.splits
            if all_held_out or self._has_hub_text(listing):
                return None
        if not self._partition:
            return listing
        files = [file for file in listing.files if self._holds(_top_folder(file.path))]
        return replace(listing, files=files, left_out={}, examples={})

    def _has_hub_text(self, listing: RemoteListing) -> bool:
        """Whether it is for the dataset to say what a row of its text files is."""
        if not self.source.hub or self.source.files or "per_line" in self.source.model_fields_set:
            return False
        return any(format_of(file.path, self.source.format).kind == "text" for file in listing.files)

    @property
    def implies_per_line(self) -> bool:
        if not self.source.hub or not self.remote or not self._has_hub_text(self.remote):
            return False
        if self.remote.text_rows == "paragraph":
            raise UserError(f"{self.source.hub} has a row for each paragraph. Set `per_line` to true or false.")
        return self.remote.text_rows == "line"

    @property
    def _listing_settings(self) -> str:
        query = (self.source.path or "").partition("?")[2]
        settings = self.source.model_dump(include=_LISTED_BY | ({"format"} if self.source.format else set()))
        return digest(self.source.location, query, settings)

    def list_remote(self) -> RemoteListing:
        """Ask the server: the one thing here that uses the network."""
        from data_assets.sources.remote.downloads import list_remote

        listing = list_remote(self.source, self._listing_settings, self.remote)
        if listing != self.remote:
            update_cache(self._store, self.name, listing=listing)
        self.remote = listing
        self.__dict__.pop("version", None)
        return listing

    @cached_property
    def version(self) -> str:
        """Changes when the settings or a file's content do."""
        if self.source.is_remote:
            return digest(self.settings, self.remote and (self.remote.revision, self.remote.files))
        return digest(self.settings, self.hashes)

    def splits(self, members: Mapping[str, Sequence[str]] = {}) -> dict[str, str]:
        """The split of each file that `splits` takes, in order of path. `members` are those known of its archives."""
        source = self.source
        given: Mapping[str, str | None]
        if source.is_remote:
            if not self.remote:
                return {}
            given = {file.path: file.split for file in self.remote.files}
        else:
            saved = {} if source.split_globs else saved_splits(self.local.root, self.local.stamps)
            given = dict.fromkeys(self.local.stamps) | saved
        undecided = [path for path, split in given.items() if split is None]
        in_split_folder = self._is_split_folder(undecided)
        by_folder = source.partition_by_folder and not in_split_folder
        splitter = Splitter(source.split_globs, bool(source.files), by_folder, source.format)
        decided = dict(zip(undecided, splitter.of_files(undecided, members), strict=True))
        if not (source.splits or in_split_folder or TRAIN in given.values()):
            splitter.require_training_text(decided, members)
        splits = {path: split or decided[path] for path, split in given.items()}
        names = sorted(set(splits.values()))
        if isinstance(source.splits, list):
            for wanted in source.splits:
                if wanted not in names and "" not in names and not self._partition:
                    raise UserError(f"{source.location} has no split {wanted!r}; {suggest(wanted, names)}")
            splits = {path: split for path, split in splits.items() if not split or split in source.splits}
        if source.hub:
            _refuse_partial_copy(source, splits)
        return splits

    def _is_split_folder(self, paths: Sequence[str]) -> bool:
        if not self._partition or not paths or self.source.files or self.source.split_globs:
            return False
        if not usual_splits(folder := _top_folder(paths[0])) - {TRAIN}:
            return False
        return is_split_folder(folder, Inventory(self._config, self._store, self.name).top_folders(), paths)


def _refuse_partial_copy(source: Source, paths: Iterable[str]) -> None:
    """The Hub converts only the first 5 GB of a split to Parquet, and says so in its folder's name alone."""
    if "partial" in str([source.data_dir, source.splits]):
        return
    for path in paths:
        if found := _PARTIAL.search(path):
            raise UserError(
                f"{path} of {source.hub} is in a copy that has only the first 5 GB of its split. To take that "
                f'part, name it: `splits: {{train: "**/{found[1]}"}}`. For the rest, find a full copy.'
            )


def _top_folder(path: str) -> str:
    return path.partition("/")[0] if "/" in path else ""


def known_partitions(config: Config, store: Store) -> list[str]:
    """Quick, and writes nothing: `status` and the sensor call it.

    A source whose keys cannot be known now keeps those it has in the store, so that none is retired, and stands
    under its own name if it has none.
    """
    keys = []
    for name, source in config.sources.items():
        if not source.is_partitioned:
            keys.append(name)
            continue
        try:
            found, failing = found_keys(config, store, name), False
        except (UserError, OSError):
            found, failing = [], True
        if not found:
            found = list(_built_keys(config, store, name))
        keys += dict.fromkeys([*found, name] if failing or not found else found)
    return keys


def _built_keys(config: Config, store: Store, name: str) -> dict[str, str]:
    """The source's partitions in the store, each with the id of its last `raw` manifest."""
    refs = store.refs.all("raw").items()
    return {
        str(node.partition): ref.latest for node, ref in refs if ref.latest and _owner(config, node.partition) == name
    }


def found_keys(config: Config, store: Store, name: str) -> list[str]:
    """The keys of a partitioned source; none if finding them takes work."""
    if config.sources[name].partition_by_field:
        search = read_cache(store, name).search
        keys = search.keys if search else []
    else:
        inventory = Inventory(config, store, name)
        found = {folder_key(name, folder) for folder in inventory.top_folders()}
        built = _built_keys(config, store, name)
        keys = sorted(
            found | {key for key, latest in built.items() if key not in found and inventory.is_emptied(latest)}
        )
    require_own_keys(config, name, keys)
    return keys


def require_own_keys(config: Config, name: str, keys: Iterable[str]) -> None:
    for key in keys:
        if (owner := _owner(config, key)) != name:
            raise UserError(
                f"the partition {key!r} of {name!r} could also be {owner!r}'s. Rename one of the two sources."
                if owner
                else f"the name {name!r} is too long to start its partitions' keys"
            )


def _owner(config: Config, partition: str | None) -> str | None:
    """The source of that name, or else the partitioned one with the longest name that the key starts with."""
    name = partition or ""
    while name:
        with suppress(KeyError):
            if config.sources[name].is_partitioned or name == partition:
                return name
        name = name.rpartition("-")[0]
    return None


def source_name(config: Config, partition: str) -> str:
    if name := _owner(config, partition):
        return name
    raise UserError(f"no source has a partition {partition!r}")


def sources_of(config: Config, partitions: Iterable[str]) -> list[str]:
    """Unknown keys are passed over."""
    return list(dict.fromkeys(filter(None, (_owner(config, partition) for partition in partitions))))


def source_of(config: Config, partition: str) -> Source:
    """A partition that was found in the data has its own name as `language` or `domain`, unless the source has one."""
    name = source_name(config, partition)
    source = config.sources[name]
    if name == partition or source.language or source.domain:
        return source
    word = partition[len(name) + 1 :]
    language = language_named(word)
    return source.model_copy(update={"language": language} if language else {"domain": word})
