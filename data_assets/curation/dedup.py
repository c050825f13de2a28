"""The units that find duplicates among some chunks, whether of one partition or of all.

| Unit | One for each | Gives |
|---|---|---|
| sign | chunk | its documents' signatures. No other unit reads text |
| scatter | block of chunks | their keys, by range |
| match | range of keys | links between documents that share one |
| connect | | the component of each linked document |
| gather | block | the linked documents' signatures, by group of components |
| compare | group | the dropped documents, each with its survivor |
| collect | | those by chunk, and their counts |

How the work is cut changes no result.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from importlib import import_module
from itertools import accumulate
from typing import Any, NamedTuple

import msgspec

from data_assets.config.selection import Selection
from data_assets.engine.context import Context
from data_assets.engine.work import Task, Unit
from data_assets.errors import UserError
from data_assets.store.hashing import digest
from data_assets.store.manifests import Part
from data_assets.store.objects import File
from data_assets.store.side_files import KEPT_ROLES

VERSION = 2  # Raise it when the same documents give other signatures or survivors.
BLOCK_BYTES = 64_000_000  # Of signatures, on average. No block has more than twice that, and a chunk.
RANGE_ENTRIES = 2_000_000
GROUP_DOCUMENTS = 50_000
_FEW_DOCUMENTS = 2_000  # Fewer are not worth a unit of their own.
_MOST_FILES = 256  # From one block. Past it the units grow, since the files would grow as the square of the corpus.
_MOST_DOCUMENTS = 2**32 - 2


class Tier(IntEnum):
    """What decides survival before all else. A failing partition cannot change what it serves."""

    SERVED = 0
    FREE = 1
    UNSERVED = 2


@dataclass(frozen=True)
class Chunk:
    partition: str
    part: Part  # As the steps left it. It is signed whole, so that no setting of the selection signs it again.
    without: Sequence[File] = ()  # Ids of documents that neither survive nor displace another.
    only: File | None = None  # Ids of the only ones that count.
    rank: int = 0  # A lower one survives.
    tier: Tier = Tier.FREE


class Signed(NamedTuple):
    """A chunk as a worker is sent it."""

    signatures: File
    documents: int
    partition: str
    without: Sequence[File]
    only: File | None


class Overlap(msgspec.Struct, frozen=True):
    partition: str
    kept_in: str
    duplicates: int
    near_duplicates: int
    texts: str  # It changes when the dropped texts do.


def find_duplicates(
    context: Context, chunks: Sequence[Chunk], chosen: Selection
) -> tuple[list[dict[str, File]], list[Overlap]]:
    """Each chunk's `signatures` and, if it drops any, `duplicates`; and which partitions those are kept in."""
    threshold = chosen.jaccard_threshold if chosen.dedup == "near" else None
    filled = [index for index, chunk in enumerate(chunks) if chunk.part.documents]
    units = []
    for part in (chunks[index].part for index in filled):
        inputs = {role: file for role, file in part.files.items() if role in KEPT_ROLES}
        settings = (chosen.shingle_words, threshold) if threshold else None
        work = partial(_work, "sign", settings)
        units.append(Unit(digest("sign", VERSION, settings, inputs), work, inputs, part.bytes))
    files: list[dict[str, File]] = [{} for _ in chunks]
    signed, keys = {}, 0
    for index, part in zip(filled, context.run(units, checked=False), strict=True):
        chunk, files[index] = chunks[index], dict(part.files)
        signed[index] = Signed(part.files["signatures"], part.documents, chunk.partition, chunk.without, chunk.only)
        keys += part.counts["keys"]
    if not (found := _losers(context, chunks, signed, keys, threshold or 1)):
        return files, []
    *dropping, total = context.run([_unit("collect", found, reads=found)], checked=False)
    for part in dropping:
        files[part.report["chunk"]] |= part.files
    return files, msgspec.convert(total.report["overlap"], list[Overlap])


def _losers(
    context: Context, chunks: Sequence[Chunk], signed: dict[int, Signed], keys: int, threshold: float
) -> list[File]:
    run, indices = partial(context.run, checked=False), list(_blocks(signed))
    blocks = [[signed[index] for index in block] for block in indices]
    starts = list(accumulate((sum(chunk.documents for chunk in block) for block in blocks), initial=0))
    if starts[-1] > _MOST_DOCUMENTS:
        raise UserError(f"selection.dedup: at most {_MOST_DOCUMENTS:,} documents can be compared with each other")

    ranges = min(1 << (keys // RANGE_ENTRIES).bit_length(), _MOST_FILES)
    scattered = run([_unit("scatter", block, ranges, reads=_files(block)) for block in blocks])
    by_range = [[part.files[str(index)] for part in scattered] for index in range(ranges if blocks else 0)]
    matched = run([_unit("match", entries, starts, reads=entries) for entries in by_range])
    if not (links := [file for part in matched for file in part.files.values()]):
        return []

    linked = run([_unit("connect", links, starts, reads=links)])
    members = sum(part.documents for part in linked)
    groups = min(max(members // GROUP_DOCUMENTS, min(members // _FEW_DOCUMENTS, 3)) + 1, _MOST_FILES)
    units = []
    for own, block, part in zip(indices, blocks, linked, strict=True):
        if rows := part.files.get("linked"):
            order = [(index, chunks[index].tier.value, chunks[index].rank) for index in own]
            units.append(_unit("gather", block, order, rows, groups, reads=[rows, *_files(block)]))
    by_group = defaultdict(list)
    for part in run(units):
        for group, file in part.files.items():
            by_group[group].append(file)
    compared = run([_unit("compare", own, threshold, reads=own) for _, own in sorted(by_group.items())])
    return [file for part in compared for file in part.files.values()]


def _blocks(signed: dict[int, Signed]) -> Iterator[list[int]]:
    """A chunk's own hash says whether a block ends with it, so a new chunk leaves the other blocks as they were."""
    block, size = [], 0
    for index, chunk in signed.items():
        block.append(index)
        size += (file := chunk.signatures).size
        if int(file.hash, 16) % BLOCK_BYTES < file.size or size >= 2 * BLOCK_BYTES:
            yield block
            block, size = [], 0
    if block:
        yield block


def _files(block: Sequence[Signed]) -> list[File]:
    return [file for chunk in block for file in (chunk.signatures, *chunk.without, chunk.only) if file]


def _unit(name: str, *arguments: Any, reads: Sequence[File]) -> Unit:
    return Unit(digest(name, VERSION, arguments), partial(_work, name, *arguments), reads=reads)


def _work(name: str, *arguments: Any | Task) -> list[Part]:
    parts: list[Part] = getattr(import_module("data_assets.curation.dedup_units"), name)(*arguments)
    return parts
