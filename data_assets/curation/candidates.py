"""Finding the documents that share a key, and joining them into components that can be compared independently.

A key is a band, or the hash of a whole text. It only proposes: a chance match costs a comparison, and changes nothing.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryFile

import numba
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from data_assets.store.tables import map_arrow

PASS_ENTRIES = 1 << 22  # Sorted at a time.
_ROW_BITS = np.uint64(24)  # An entry is the top of a key, and below it a document's row in its block.

Entries = NDArray[np.uint64]
Positions = NDArray[np.uint32]  # Of documents among all.


def keys_of(signatures: pa.RecordBatch) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
    """A row for each document: the two halves of its identity, and its bands."""
    column = signatures["identity"]
    identity = np.frombuffer(column.buffers()[1] or b"", "<u8").reshape(-1, 2)[column.offset :][: len(column)]
    if "bands" not in signatures.schema.names:
        return identity, np.empty((len(column), 0), np.uint64)
    return identity, signatures["bands"].flatten().to_numpy().reshape(-1, signatures["bands"].type.list_size)


def scatter(chunks: Iterable[tuple[pa.RecordBatch, NDArray[np.int64], int]], ranges: int) -> Iterator[Entries]:
    """A block's entries, for each range of keys. A chunk is its signatures, the rows that count, and its first row."""
    found = [_entries(*keys_of(signatures), rows, first, ranges) for signatures, rows, first in chunks]
    for index in range(ranges):
        yield np.concatenate([entries[ends[index] : ends[index + 1]] for entries, ends in found])


@numba.njit(cache=True)
def _entries(
    identity: Entries, bands: Entries, rows: NDArray[np.int64], first: int, ranges: int
) -> tuple[Entries, NDArray[np.int64]]:
    """A counting sort by the low bits of each key, which its entry then has no need of."""
    ends, mask = np.zeros(ranges + 2, np.int64), np.uint64(ranges - 1)
    entries = np.empty(len(rows) * (bands.shape[1] + 1), np.uint64)
    for filling in (False, True):
        places = ends[1:] if filling else ends[2:]
        for row in rows:
            for band in range(-1, bands.shape[1]):
                key = identity[row, 0] if band < 0 else bands[row, band]
                if key or band < 0:
                    if filling:
                        entries[places[key & mask]] = key >> _ROW_BITS << _ROW_BITS | np.uint64(first + row)
                    places[key & mask] += 1
        if not filling:
            ends = np.cumsum(ends)
    return entries, ends


def match(blocks: Sequence[tuple[Path, int]]) -> Entries:
    """Links between documents that share a key, each as two positions in one number.

    A block is its entries of one range, and the position of its first document.
    """
    mapped = [map_arrow(path)["entry"].to_numpy() for path, _ in blocks]
    passes, links = 1 << (sum(map(len, mapped)) // (2 * PASS_ENTRIES)).bit_length(), []
    for index in range(passes):
        own = [each[(each >> _ROW_BITS) % passes == index] for each in mapped] if passes > 1 else mapped
        sizes = np.cumsum([0, *map(len, own)])
        entries, positions = np.empty(sizes[-1], np.uint64), np.empty(sizes[-1], np.uint32)
        bits = np.uint64(max(len(entries).bit_length(), int(_ROW_BITS)))
        for each, (_, first), start in zip(own, blocks, sizes, strict=False):
            _number(each, first, start, bits, entries, positions)
        entries.sort()  # Far quicker than sorting two columns, which is why each entry holds its own index.
        found = np.sort(_links(entries, bits, positions))  # `np.unique` hashes, which takes several times as long.
        links += [found[:1], found[1:][found[1:] != found[:-1]]]
    return np.concatenate(links)


@numba.njit(cache=True)
def _number(own: Entries, first: int, start: int, bits: np.uint64, entries: Entries, positions: Positions) -> None:
    for at in range(len(own)):
        positions[start + at] = np.uint64(first) + own[at] - (own[at] >> _ROW_BITS << _ROW_BITS)
        entries[start + at] = own[at] >> bits << bits | np.uint64(start + at)


@numba.njit(cache=True)
def _links(entries: Entries, bits: np.uint64, positions: Positions) -> Entries:
    """They replace the entries."""
    count, key, first, mask = 0, np.uint64(0), np.uint64(0), (np.uint64(1) << bits) - np.uint64(1)
    for at in range(len(entries)):
        index = entries[at] & mask
        if at and entries[at] >> bits == key:
            entries[count] = np.uint64(positions[index]) << np.uint64(32) | positions[first]
            count += 1
        else:
            key, first = entries[at] >> bits, index
    return entries[:count]


def components(links: Iterable[Path], starts: Sequence[int], scratch: Path) -> Iterator[pa.RecordBatch]:
    """For each block, the `row` of each linked document, and the first position of its `component`."""
    with TemporaryFile(dir=scratch) as file:
        parents = np.asarray(np.memmap(file, np.uint32, "w+", shape=starts[-1]))  # A position + 1, or 0 for no link.
    for path in links:
        _join(map_arrow(path)["link"].to_numpy(), parents)
    for start, stop in pairwise(starts):
        rows = np.flatnonzero(parents[start:stop])
        yield pa.record_batch({"row": rows, "component": _roots(rows + start, parents)})


@numba.njit(cache=True)
def _root(parents: Positions, position: int) -> int:
    if not parents[position]:
        parents[position] = position + 1
    while parents[position] != position + 1:
        parents[position] = parents[parents[position] - 1]
        position = parents[position] - 1
    return position


@numba.njit(cache=True)
def _join(links: Entries, parents: Positions) -> None:
    for link in links:
        left, right = _root(parents, np.int64(link >> np.uint64(32))), _root(parents, np.int64(np.uint32(link)))  # type: ignore[arg-type]
        parents[max(left, right)] = min(left, right) + 1


@numba.njit(cache=True)
def _roots(positions: NDArray[np.int64], parents: Positions) -> NDArray[np.int64]:
    roots = np.empty_like(positions)
    for at in range(len(positions)):
        roots[at] = _root(parents, positions[at])
    return roots
