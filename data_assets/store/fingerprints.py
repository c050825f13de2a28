"""Hashes of the user's files, remembered for as long as the file system shows no change."""

import os
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import msgspec

from data_assets.store.durable import write_atomically
from data_assets.store.hashing import digest, hash_file
from data_assets.store.layout import Store

Stamp = tuple[int, int, int, int]

# A file this young could change again without moving a coarse clock, so its hash is not remembered.
_STABLE_NS = 2_000_000_000
_THREADED_BYTES = 1 << 20


class _Remembered(msgspec.Struct, frozen=True):
    stamps: msgspec.Raw  # By path.
    hashes: list[str]  # In the same order.


def stamp(status: os.stat_result) -> Stamp:
    """The change time catches an edit that restores the size and the modification time."""
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def fingerprints(store: Store, scope: str, stamps: Mapping[str, Stamp], root: Path = Path()) -> dict[str, str]:
    """The content hash of each path, which starts at `root`. `scope` names the set, which is remembered as a whole."""
    cache = store.cache / "fingerprints" / f"{digest(scope)}.json"
    known: dict[str, tuple[Stamp, str]] = {}
    with suppress(FileNotFoundError, msgspec.DecodeError):
        kept = msgspec.json.decode(cache.read_bytes(), type=_Remembered)
        if bytes(kept.stamps) == msgspec.json.encode(stamps):  # The usual case, and far quicker than decoding them.
            return dict(zip(stamps, kept.hashes, strict=True))
        seen = msgspec.json.decode(kept.stamps, type=dict[str, Stamp])
        known = dict(zip(seen, zip(seen.values(), kept.hashes, strict=True), strict=True))

    stable_before = time.time_ns() - _STABLE_NS
    hashes = {path: entry[1] for path, entry in known.items() if stamps.get(path) == entry[0]}
    unknown = [path for path in stamps if path not in hashes]
    # Threads pay on large files only; on small ones they fight over the interpreter.
    large = [path for path in unknown if stamps[path][0] >= _THREADED_BYTES]
    with ThreadPoolExecutor() as threads:
        hashes.update(zip(large, threads.map(hash_file, map(root.joinpath, large)), strict=True))
    hashes.update((path, hash_file(os.path.join(root, path))) for path in unknown if path not in hashes)

    if store.exists():
        stable = {path: each for path, each in stamps.items() if each[2] < stable_before}
        kept = _Remembered(msgspec.Raw(msgspec.json.encode(stable)), [hashes[path] for path in stable])
        with suppress(OSError):  # `status` also works on a read-only store.
            write_atomically(cache, msgspec.json.encode(kept), durable=False)
    return {path: hashes[path] for path in stamps}
