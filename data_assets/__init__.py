"""Turn raw text and code into language-model training data. `build` makes it, and `open_store` reads it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from data_assets.curation.drop import Drop

if TYPE_CHECKING:  # Imports are deferred, since `--help` and bare GPU nodes import this package.
    from data_assets.cli.building import BuildResult
    from data_assets.loading.reader import StoreReader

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


def open_store(location: str | os.PathLike[str] = "data_assets.yaml") -> StoreReader:
    """Open a built store for reading, given its config file or its folder."""
    from data_assets import graph
    from data_assets.loading.reader import StoreReader
    from data_assets.store.layout import built_store

    store, config_file = built_store(Path(location))
    return StoreReader(store, graph.views, partial(graph.changes_since, config_file) if config_file else None)
