"""Which partitions a project has."""

from data_assets.config.project import Config
from data_assets.config.sources import Source
from data_assets.store.layout import Store


def known_partitions(config: Config, store: Store) -> list[str]:
    """Quick, and writes nothing but caches: `status` and the sensor call it."""
    return list(config.sources)


def source_of(config: Config, partition: str) -> Source:
    return config.sources[partition]
