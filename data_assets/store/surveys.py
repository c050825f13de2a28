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


class Search(msgspec.Struct, frozen=True):
    """The last search for a source's partitions."""

    subject: str  # The digest of the settings and files that were searched.
    keys: list[str] = []
    error: str = ""
    may_pass: bool = False  # The error.


class Survey(msgspec.Struct, frozen=True):
    listing: RemoteListing | None = None
    search: Search | None = None


def _path(store: Store, name: str) -> Path:
    return store.root / "sources" / f"{name}.json"


def read_survey(store: Store, name: str) -> Survey:
    path = _path(store, name)
    try:
        status = os.stat(path)
        return _decode(path, status.st_ino, status.st_ctime_ns, status.st_size)
    except (FileNotFoundError, msgspec.DecodeError):
        return Survey()


@lru_cache(maxsize=16)  # Each of a source's partitions asks.
def _decode(path: Path, *_stamp: int) -> Survey:
    return msgspec.json.decode(path.read_bytes(), type=Survey)


def update_survey(store: Store, name: str, **fields: RemoteListing | Search) -> None:
    with store.writing(), store.lock(f"sources/{name}"):
        survey = msgspec.structs.replace(read_survey(store, name), **fields)
        write_atomically(_path(store, name), msgspec.json.encode(survey))
    _decode.cache_clear()  # On a coarse clock, the new file can have an earlier one's stamp.
