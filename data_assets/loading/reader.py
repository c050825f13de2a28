"""What `open_store` returns."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from data_assets.config.project import CONFIG_NAME, load_config
from data_assets.errors import UserError
from data_assets.store.layout import MARKER_NAME, Store

if TYPE_CHECKING:
    import pyarrow as pa


class StoreReader:
    def __init__(self, store: Store, config_file: Path | None) -> None:
        self._store, self._config_file = store, config_file

    @classmethod
    def open(cls, location: str | os.PathLike[str]) -> StoreReader:
        path, config_file = Path(location).expanduser(), None
        if not (path / MARKER_NAME).is_file():
            config = load_config(path / CONFIG_NAME if path.is_dir() else path)
            path, config_file = config.resolve(config.store), config.file
        if not (store := Store(path)).exists():
            raise UserError(f"nothing is built in {path} yet. Run `data-assets build`.")
        return cls(store, config_file)

    def sql(self, query: str, *, failed: bool = False) -> pa.Table:
        """Run a DuckDB query over the store's views. With `failed`, over the latest builds, passed or not."""
        from data_assets.store import sql

        return sql.query(self._store, query, failed=failed)
