"""Turn raw text and code into language-model training data. `open_store` reads the result."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from data_assets.loading.reader import StoreReader

__all__ = ["open_store"]


def open_store(location: str | os.PathLike[str] = "data_assets.yaml") -> StoreReader:
    """Open a built store for reading, given its config file or its folder."""
    from data_assets.loading.reader import StoreReader  # Deferred: `--help` and bare GPU nodes import this package.

    return StoreReader.open(location)
