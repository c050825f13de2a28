"""Which partitions a project has, and which source each one comes from."""

from collections.abc import Iterable
from contextlib import suppress

from data_assets.config.project import Config
from data_assets.config.sources import Source
from data_assets.errors import UserError
from data_assets.pipeline.inventory import Inventory
from data_assets.sources.keys import folder_key
from data_assets.sources.languages import language_named
from data_assets.store.layout import Store
from data_assets.store.surveys import read_survey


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
            refs = store.refs.all("raw").items()
            found = [str(node.partition) for node, ref in refs if ref.latest and _owner(config, node.partition) == name]
        keys += dict.fromkeys([*found, name] if failing or not found else found)
    return keys


def found_keys(config: Config, store: Store, name: str) -> list[str]:
    """The keys of a partitioned source; none if finding them takes work."""
    if config.sources[name].partition_by_field:
        search = read_survey(store, name).search
        keys = search.keys if search else []
    else:
        keys = sorted({folder_key(name, folder) for folder in Inventory(config, store, name).top_folders()})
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
