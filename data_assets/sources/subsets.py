"""`sample_rate`, `skip` and `limit`: which files a subset needs, and which rows of each.

A split's rows stand in order of path. The sample is drawn first, and `skip` and `limit` count what it kept.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from data_assets.sources.listing_cache import RemoteFile
from data_assets.store.hashing import digest
from data_assets.store.manifests import SourceFile

AnyFile = TypeVar("AnyFile", SourceFile, RemoteFile)


def by_split(files: Iterable[AnyFile]) -> list[list[AnyFile]]:
    groups: dict[str | None, list[AnyFile]] = defaultdict(list)
    for file in files:
        groups[file.split].append(file)
    return list(groups.values())


def sample_files(files: Sequence[RemoteFile], rate: float, seed: int) -> dict[str, float]:
    """The share of each drawn file's rows to take, by path, so as to have `rate` of the bytes.

    All but the last are taken whole, so a new file elsewhere disturbs only that one.
    """
    wanted = rate * sum(file.size or 1 for file in files)
    shares = {}
    for file in sorted(files, key=lambda file: digest(seed, file.path)):
        if wanted > 0:
            shares[file.path] = min(wanted / (file.size or 1), 1.0)
            wanted -= file.size or 1
    return shares


def windows(
    files: Sequence[AnyFile], skip: int, limit: int | None, count: Callable[[AnyFile, int], int]
) -> list[tuple[int, int | None]]:
    """How many rows of each file to skip, and to take (None for all).

    `count` gives a file's rows, and may stop at the number it is given. It is asked of as few files as will do.
    """
    result: list[tuple[int, int | None]] = []
    for file in files:
        if limit == 0 or (not skip and limit is None):
            result.append((0, limit))
            continue
        needed = skip + (1 if limit is None else limit)
        rows = min(count(file, needed), needed)
        skipped = min(skip, rows)
        if rows == skipped:
            result.append((0, 0))
        else:
            result.append((skipped, limit if rows == needed else None))
        skip -= skipped
        limit = None if limit is None else limit - (rows - skipped)
    return result
