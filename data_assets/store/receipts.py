"""A receipt says what a unit of work produced. Finding one by the unit's key is what lets a build skip the work."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from data_assets.store.durable import write_atomically
from data_assets.store.hashing import digest, hash_bytes
from data_assets.store.manifests import Part


class Receipt(msgspec.Struct, frozen=True):
    parts: list[Part]
    checks: str  # The digest of the queries behind the parts' findings.


_decode = msgspec.json.Decoder(Receipt).decode


def _seal(data: bytes) -> bytes:
    """A receipt's first line. One that is torn or altered counts as absent."""
    return f'"{hash_bytes(data)}"'.encode()


@dataclass(frozen=True)
class Receipts:
    folder: Path

    def get(self, key: str) -> Receipt | None:
        try:
            with open(f"{self.folder}/{key[:2]}/{key}.json", "rb", buffering=0) as stream:
                seal, _, data = stream.read().partition(b"\n")
        except FileNotFoundError:
            return None
        return _decode(data) if seal == _seal(data) else None

    def put(self, key: str, receipt: Receipt, *, durable: bool = False) -> None:
        data = msgspec.json.encode(receipt)
        write_atomically(self.folder / key[:2] / f"{key}.json", _seal(data) + b"\n" + data, durable=durable)


@dataclass(frozen=True)
class Retrains:
    """How often each fit has been redone. It is the highest name in a folder, so no damage can wind it back."""

    folder: Path

    def get(self, asset: str, settings: dict[str, Any]) -> int | None:
        """None if it has never been fitted with these settings."""
        return max((int(path.name) for path in self._folder_of(asset, settings).glob("[0-9]*")), default=None)

    def put(self, asset: str, settings: dict[str, Any]) -> None:
        write_atomically(self._folder_of(asset, settings) / str(settings["retrains"]), b"")

    def _folder_of(self, asset: str, settings: dict[str, Any]) -> Path:
        return self.folder / digest(asset, {name: value for name, value in settings.items() if name != "retrains"})
