"""A receipt says what a unit of work produced. Finding one by the unit's key is what lets a build skip the work."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from data_assets.store.durable import write_atomically
from data_assets.store.manifests import Part


class Receipt(msgspec.Struct, frozen=True):
    parts: list[Part]
    checks: str  # The digest of the queries behind the parts' findings.


_decode = msgspec.json.Decoder(Receipt).decode


@dataclass(frozen=True)
class Receipts:
    folder: Path

    def get(self, key: str) -> Receipt | None:
        try:
            with open(f"{self.folder}/{key[:2]}/{key}.json", "rb", buffering=0) as stream:
                return _decode(stream.read())
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    def put(self, key: str, receipt: Receipt, *, durable: bool = False) -> None:
        write_atomically(self.folder / key[:2] / f"{key}.json", msgspec.json.encode(receipt), durable=durable)
