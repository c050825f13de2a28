"""Turn raw text and code into language-model training data. `build` makes it, and `open_store` reads it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from data_assets.curation.drop import Drop

if TYPE_CHECKING:  # Imports are deferred, since `--help` and bare GPU nodes import this package.
    from data_assets.cli.building import BuildResult
    from data_assets.loading.reader import StoreReader
    from data_assets.store.schema import Views

__all__ = ["Drop", "build", "open_store"]


def build(
    config: str | os.PathLike[str] = "data_assets.yaml",
    select: str | Sequence[str] = (),
    partitions: str | Sequence[str] = (),
    *,
    retrain: bool = False,
) -> BuildResult:
    """As `data-assets build`. A mistake in the config raises; what fails to build is in the result."""
    from data_assets.cli.building import run_build

    assets, keys = ([given] if isinstance(given, str) else given for given in (select, partitions))
    return run_build(Path(config), assets, keys, retrain=retrain)


def open_store(
    location: str | os.PathLike[str] = "data_assets.yaml",
    *,
    release: str | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    cache_gb: float = 20,
    storage_options: Mapping[str, Any] | None = None,
) -> StoreReader:
    """Open a store for reading, given its config file, its folder, or the URL that a release was pushed to.

    The cache is for a URL. Its default is `~/.cache/data_assets`, and the processes of a machine share it.
    """
    from data_assets.loading.reader import StoreReader
    from data_assets.store.layout import readable_store

    if isinstance(location, str) and "://" in location:
        from data_assets.store.remote import open_remote

        return StoreReader(open_remote(location, release, cache_dir, cache_gb, storage_options), _views)
    from data_assets.graph import changes_since

    store, config_file = readable_store(Path(location), release)
    return StoreReader(store, _views, partial(changes_since, config_file) if config_file else None)


def _views() -> Views:
    from data_assets.graph import views

    return views()
