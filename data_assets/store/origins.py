"""What `raw` records of each source file."""

import msgspec

from data_assets.store.hashing import digest


class SourceFile(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    path: str  # Inside the source, with forward slashes.
    size: int
    hash: str
    split: str = "train"  # Empty for an archive whose members' paths decide.
    downloaded: bool = False  # It lies in the store, as the object with this hash.
    # Which rows are read: a sample at `rate`, less the first `skip` of those, up to `take`.
    rate: float = 1.0
    skip: int = 0
    take: int | None = None


def id_prefix(partition: str, path: str) -> str:
    """A document's id is this, a hyphen and its row."""
    return digest(partition, path)[:16]
