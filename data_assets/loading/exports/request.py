"""What a format's writer is given, and what it hands back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from data_assets.loading.exports.destination import Destination
from data_assets.loading.snapshot import Snapshot
from data_assets.store.hashing import digest


@dataclass(frozen=True)
class Request:
    snapshot: Snapshot
    splits: Sequence[str]
    destination: Destination
    seed: int
    advance: Callable[[int], object]  # Told of the documents written.

    @property
    def fingerprint(self) -> str:
        """Changes with what is exported. Readers key their caches by path alone, so this must get into the key."""
        return digest(self.snapshot.name, self.splits, self.seed)[:12]


@dataclass(frozen=True)
class Written:
    usage: list[str]  # Lines that say how to read the export.
    record: dict[str, Any] = field(default_factory=dict)  # For `data_assets_export.json`.
