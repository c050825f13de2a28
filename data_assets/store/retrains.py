"""How often each fitted asset has been retrained under each of its settings.

The count is the highest name in a folder of empty files, so no damage to a file's content can wind it back.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from data_assets.store.durable import write_atomically
from data_assets.store.hashing import digest


@dataclass(frozen=True)
class Retrains:
    folder: Path

    def get(self, asset: str, settings: dict[str, Any]) -> int | None:
        """None if it has never been fitted with these settings."""
        return max((int(path.name) for path in self._folder_of(asset, settings).glob("[0-9]*")), default=None)

    def put(self, asset: str, settings: dict[str, Any]) -> None:
        write_atomically(self._folder_of(asset, settings) / str(settings["retrains"]), b"")

    def _folder_of(self, asset: str, settings: dict[str, Any]) -> Path:
        return self.folder / digest(asset, {name: value for name, value in settings.items() if name != "retrains"})
