"""What was last learnt about a source that cannot be looked over quickly. Planning reads this instead."""

import os
from functools import lru_cache
from pathlib import Path

import msgspec

from data_assets.store.durable import write_atomically
from data_assets.store.layout import Store


class RemoteFile(msgspec.Struct, frozen=True, gc=False):
    path: str  # Inside the source.
    size: int | None
    version: str  # Changes when the content does. `sha256:...` and `git:...` are hashes, and are verified.
    split: str | None = None  # If the server says.


class RemoteListing(msgspec.Struct, frozen=True):
    settings: str  # The digest of those it was made with.
    revision: str  # The Hub's commit.
    files: list[RemoteFile]
    left_out: dict[str, int]
    examples: dict[str, list[str]] = {}  # Of the files left out.
    text_rows: str | None = None  # What the server takes for a row of a text file: a "line", "paragraph" or "document".


class PartitionSearch(msgspec.Struct, frozen=True):
    """The last search for a source's partitions."""

    subject: str  # The digest of the settings and files that were searched.
    keys: list[str] = []
    error: str = ""
    is_transient: bool = msgspec.field(default=False, name="may_pass")  # The error.


class ListingCache(msgspec.Struct, frozen=True):
    listing: RemoteListing | None = None
    search: PartitionSearch | None = None


def _path(store: Store, name: str) -> Path:
    return store.root / "sources" / f"{name}.json"


def read_cache(store: Store, name: str) -> ListingCache:
    path = _path(store, name)
    try:
        status = os.stat(path)
        return _decode(path, status.st_ino, status.st_ctime_ns, status.st_size)
    except (FileNotFoundError, msgspec.DecodeError):
        return ListingCache()


@lru_cache(maxsize=16)  # Each of a source's partitions asks.
def _decode(path: Path, *_stamp: int) -> ListingCache:
    return msgspec.json.decode(path.read_bytes(), type=ListingCache)


def update_cache(store: Store, name: str, **fields: RemoteListing | PartitionSearch) -> None:
    with store.writing(), store.lock(f"sources/{name}"):
        cache = msgspec.structs.replace(read_cache(store, name), **fields)
        write_atomically(_path(store, name), msgspec.json.encode(cache))
    _decode.cache_clear()  # On a coarse clock, the new file can have an earlier one's stamp.
