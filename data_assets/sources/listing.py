"""Which files a source holds."""

import os
from dataclasses import dataclass
from pathlib import Path

import pathspec

from data_assets.config.sources import Source
from data_assets.errors import UserError
from data_assets.store.fingerprints import Stamp, stamp

RECORD_ENDINGS = (".jsonl", ".jsonl.gz", ".jsonl.zst", ".parquet")


@dataclass(frozen=True)
class Listing:
    root: Path
    stamps: dict[str, Stamp]  # By path inside the source, in order.


def source_root(location: Path) -> Path:
    return location if location.is_dir() else location.parent


def list_source(source: Source, location: Path) -> Listing:
    if location.is_file():
        return Listing(location.parent, {location.name: stamp(location.stat())})
    wanted = pathspec.GitIgnoreSpec.from_lines([source.files]) if source.files else None
    stamps = {}
    for folder, _, names in os.walk(location):
        for name in names:
            path = os.path.relpath(f"{folder}/{name}", location)
            if wanted.match_file(path) if wanted else name.lower().endswith(RECORD_ENDINGS):
                stamps[path] = stamp(os.stat(f"{folder}/{name}"))
    if not stamps:
        raise UserError(f"{source.path} holds no files to read")
    return Listing(location, dict(sorted(stamps.items())))
