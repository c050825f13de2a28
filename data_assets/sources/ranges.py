"""A large file as ranges of rows, each with the hash of what it holds.

Where a range ends follows from the rows before that place, so rows that are added to a file move only the end of its
last range. Several workers may go through one file, each for its share of the ranges. What it costs to pass over the
ranges of the others depends on the format:

- lines are counted, after any decompression, and not decoded;
- Parquet's row groups are not read, unless one is so large that several workers share it;
- all else is decoded, and so is a file under `skip` or `limit`, whose rows have to be counted.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, chain, groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import IO, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from blake3 import blake3

from data_assets.sources.decoding import Decoding
from data_assets.sources.readers.columnar import row_groups
from data_assets.sources.readers.files import FileReader
from data_assets.sources.readers.rows import TextField
from data_assets.sources.readers.streams import Lines
from data_assets.sources.reading import batches, row_bytes, subset
from data_assets.store.hashing import digest, hash_bytes
from data_assets.store.manifests import SourceFile
from data_assets.store.tables import ragged

Item = TypeVar("Item")
Batch = tuple[pa.RecordBatch, int]  # With the readers' own count of its rows.

_BATCHES_A_RANGE = 8


class Range(NamedTuple):
    first_row: int
    hash: str  # Of the very bytes that `batches` gives or decodes, so a file that changes cannot falsify it.
    batches: Iterable[Batch]


class _Section(NamedTuple):
    """Rows that can be reached without reading those before them: some of Parquet's row groups, or a whole file."""

    first_row: int
    row_groups: Sequence[int]
    shares: Sequence[int]  # Those that take its ranges in turn.


def ranges_of(
    file: SourceFile, stream: IO[bytes], decoding: Decoding, scratch: Path, size: int, share: int, shares: int
) -> Iterator[Range]:
    """The ranges, of about `size` bytes, in one of the file's `shares`."""
    reader, is_counted = FileReader(decoding, scratch), bool(file.skip or file.take)
    has_lines = _probe(reader, file, stream, TextField(decoding.text_field))
    field = TextField(decoding.text_field, found=True)
    sections = [_Section(1, (), range(shares))]
    if not is_counted and reader.format(file.path).kind == "parquet":
        sections = _sections(row_groups(stream), size, shares)
    stream.seek(0)
    skipped = {group for section in sections if share not in section.shares for group in section.row_groups}
    pieces = reader.pieces(file, stream, field, skipped)

    def own(items: Iterable[Item], size_of: Callable[[Item], int], turns: Sequence[int]) -> Iterator[list[Item]]:
        return (list(run) for number, run in _runs(items, size_of, size) if turns[number % len(turns)] == share)

    if has_lines and not is_counted:
        lines = (piece for piece in pieces if isinstance(piece, Lines))
        for blocks in own(lines, lambda block: len(block.data), range(shares)):
            first = blocks[0].numbers.start
            found = subset(reader.decoded(file, blocks, field), file, decoding.seed)
            yield Range(first, digest(first, [hash_bytes(block.data) for block in blocks]), batches(found))
        return
    starts = [section.first_row for section in sections]
    found = subset(reader.decoded(file, pieces, field), file, decoding.seed)
    for after, rows in groupby(found, lambda each: bisect_right(starts, each.rows.numbers[0])):
        even = _even(batches(rows), size // _BATCHES_A_RANGE)
        for held in own(even, lambda batch: int(row_bytes(batch[0]).sum()), sections[after - 1].shares):
            yield Range(held[0][0]["source_row"][0].as_py(), digest([_hash(*batch) for batch in held]), held)


def _probe(reader: FileReader, file: SourceFile, stream: IO[bytes], field: TextField) -> bool:
    """Whether the file's rows are lines. It is read until it has shown its text field, which no one range need have."""
    pieces = reader.pieces(file, stream, field)
    first = list(islice(pieces, 1))
    if reader.format(file.path).kind != "text":
        for _ in reader.decoded(file, chain(first, pieces), field):
            if field.is_found:
                break
    return any(isinstance(piece, Lines) for piece in first)


def _runs(items: Iterable[Item], size_of: Callable[[Item], int], size: int) -> Iterator[tuple[int, Iterator[Item]]]:
    """Numbered runs of items. Each ends once it has `size`, unless less than a quarter of that would be left over."""

    def numbered() -> Iterator[tuple[int, Item]]:
        number = filled = over = 0
        held = []
        for item in items:
            held.append(item)
            if filled < size:
                filled += size_of(item)
            elif (over := over + size_of(item)) >= size // 4:
                number, filled, over = number + 1, over, 0
            else:
                continue
            while held:
                yield number, held.pop(0)
        yield from ((number, item) for item in held)

    return ((number, map(itemgetter(1), run)) for number, run in groupby(numbered(), itemgetter(0)))


def _sections(groups: Sequence[tuple[int, int]], size: int, shares: int) -> list[_Section]:
    """`groups` has the rows and the bytes of each row group. A section gets as many shares as its size is worth."""
    firsts = list(accumulate((rows for rows, _ in groups), initial=1))
    total, taken, sections = sum(size for _, size in groups) + 1, 0, []
    for _, run in _runs(range(len(groups)), lambda index: groups[index][1], size):
        indices = list(run)
        count = max(round(shares * sum(groups[index][1] for index in indices) / total), 1)
        sections.append(_Section(firsts[indices[0]], indices, [(taken + turn) % shares for turn in range(count)]))
        taken += count
    return sections


def _even(found: Iterable[Batch], size: int) -> Iterator[Batch]:
    """Batches that end at the row which fills `size`. A reader's own may depend on the size of the whole file."""
    held: list[pa.RecordBatch] = []
    filled = unseen = 0  # `unseen`: rows that a reader counted and did not give.
    for batch, count in found:
        ends, start, unseen = np.cumsum(row_bytes(batch)) + filled, 0, unseen + count - len(batch)
        base = 0
        while (stop := int(np.searchsorted(ends, base + size)) + 1) <= len(batch):
            joined = _joined([*held, batch[start:stop]])
            yield joined, len(joined) + unseen
            held, start, base, unseen = [], stop, int(ends[stop - 1]), 0
        held += [batch[start:]] if start < len(batch) else []
        filled = int(ends[-1]) - base
    if held:
        joined = _joined(held)
        yield joined, len(joined) + unseen


def _joined(slices: list[pa.RecordBatch]) -> pa.RecordBatch:
    return slices[0] if len(slices) == 1 else pa.concat_batches(slices)


def _hash(batch: pa.RecordBatch, count: int) -> str:
    hasher = blake3(b"%d %d " % (len(batch), count))
    hasher.update(batch["source_row"].to_numpy().tobytes())
    hasher.update(batch["text"].is_valid().to_numpy(zero_copy_only=False).tobytes())
    for content, offsets in map(ragged, (batch["text"], batch["meta"])):
        hasher.update(np.diff(offsets).tobytes()).update(content[offsets[0] : offsets[-1]].data)
    return hasher.hexdigest()
