"""A large file as ranges of rows, each with the hash of what it holds.

Where a range ends follows from the rows before that place, so rows that are added to a file move only the end of its
last range. Several workers may go through one file, each for its share of the ranges. What it costs to pass over the
ranges of the others depends on the format:

- lines are counted, after any decompression, and not decoded;
- Parquet's row groups are not read, unless one is so large that it is cut into several ranges;
- all else is decoded, and so is a file under `skip` or `limit`, whose rows have to be counted.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import IO, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from blake3 import blake3
from numpy.typing import NDArray

from data_assets.sources.formats import Decoding
from data_assets.sources.readers.columnar import RowGroups
from data_assets.sources.readers.files import FileReader
from data_assets.sources.readers.rows import ExpansionBudget, Rows, TextField
from data_assets.sources.readers.streams import Lines
from data_assets.sources.row_batches import batches, changed, row_bytes, subset
from data_assets.store.hashing import digest, hash_bytes
from data_assets.store.manifests import SourceFile
from data_assets.store.tables import ragged

Item = TypeVar("Item")
Batch = tuple[pa.RecordBatch, int]  # With the readers' own count of its rows.

_BATCHES_A_RANGE = 8
_BYTES_A_ROW = 64  # For its number, file, split and offsets.


class Range(NamedTuple):
    first_row: int
    hash: str  # Of just what `batches` gives, or of the bytes that it decodes, even if the file changes meanwhile.
    batches: Iterable[Batch]


@dataclass(frozen=True)
class Share:
    """One of `count` shares of a file's ranges, which have about `size` bytes each."""

    file: SourceFile
    decoding: Decoding
    size: int
    index: int
    count: int

    def ranges(self, stream: IO[bytes], scratch: Path) -> Iterator[Range]:
        file, reader = self.file, FileReader(self.decoding, scratch)
        has_lines = _probe(reader, file, stream, TextField(self.decoding.text_field))
        field, is_counted = TextField(self.decoding.text_field, found=True), bool(file.skip or file.take)

        def decode(pieces: Iterable[Rows | Lines]) -> Iterator[Batch]:
            return batches(subset(reader.decoded(file, pieces, field), file, self.decoding.seed))

        stream.seek(0)
        if reader.format(file.path).kind == "parquet" and not is_counted:
            yield from self._of_row_groups(RowGroups(stream, ExpansionBudget(file.size)), field, decode)
        elif has_lines and not is_counted:
            lines = (piece for piece in reader.pieces(file, stream, field) if isinstance(piece, Lines))
            for blocks in self._own(lines, lambda block: len(block.data), range(self.count)):
                first = blocks[0].first
                yield Range(first, digest(first, [hash_bytes(block.data) for block in blocks]), decode(blocks))
        else:
            yield from self._of_batches(decode(reader.pieces(file, stream, field)), range(self.count))

    def _of_row_groups(
        self, groups: RowGroups, field: TextField, decode: Callable[[Iterable[Rows]], Iterator[Batch]]
    ) -> Iterator[Range]:
        def verified(indices: list[int], expected: str) -> Iterator[Batch]:
            yield from decode(groups.read(field, indices))
            if groups.hash(indices) != expected:
                raise changed(self.file)

        total, taken = sum(groups.sizes) or 1, 0
        for _, run in _runs(range(len(groups.sizes)), groups.sizes.__getitem__, self.size):
            indices = list(run)
            size = sum(groups.sizes[index] for index in indices)
            is_cut = size > 2 * self.size
            sharing = max(round(self.count * size / total), 1) if is_cut else 1
            turns, taken = [(taken + turn) % self.count for turn in range(sharing)], taken + sharing
            if self.index in turns and is_cut:
                yield from self._of_batches(decode(groups.read(field, indices)), turns)
            elif self.index in turns:
                stored = groups.hash(indices)
                yield Range(groups.first_rows[indices[0]], stored, verified(indices, stored))

    def _of_batches(self, found: Iterable[Batch], turns: Sequence[int]) -> Iterator[Range]:
        even = _even(found, self.size // _BATCHES_A_RANGE)
        for held in self._own(even, lambda batch: int(_sizes(batch[0]).sum()), turns):
            yield Range(held[0][0]["source_row"][0].as_py(), digest([_hash(*batch) for batch in held]), held)

    def _own(self, items: Iterable[Item], size_of: Callable[[Item], int], turns: Sequence[int]) -> Iterator[list[Item]]:
        """The shares in `turns` take the runs in turn."""
        runs = _runs(items, size_of, self.size)
        return (list(run) for number, run in runs if turns[number % len(turns)] == self.index)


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


def _sizes(batch: pa.RecordBatch) -> NDArray[np.int64]:
    """What each row takes in memory, where a range is held until it is hashed."""
    return row_bytes(batch) + _BYTES_A_ROW


def _even(found: Iterable[Batch], size: int) -> Iterator[Batch]:
    """Batches that end at the row which fills `size`. A reader's own may depend on the size of the whole file."""
    held: list[pa.RecordBatch] = []
    room, missing = size, 0  # `missing`: rows that a reader counted and did not give, for `rows_add_up`.
    for batch, count in found:
        missing += count - len(batch)
        while len(batch):
            ends = np.cumsum(_sizes(batch))
            stop = min(int(np.searchsorted(ends, room)) + 1, len(batch))
            held.append(batch[:stop])
            batch, room = batch[stop:], room - int(ends[stop - 1])
            if room <= 0:
                yield _joined(held, missing)
                held, room, missing = [], size, 0
    if held:
        yield _joined(held, missing)


def _joined(slices: list[pa.RecordBatch], missing: int) -> Batch:
    batch = slices[0] if len(slices) == 1 else pa.concat_batches(slices)
    return batch, len(batch) + missing


def _hash(batch: pa.RecordBatch, count: int) -> str:
    hasher = blake3(b"%d %d " % (len(batch), count))
    hasher.update(batch["source_row"].to_numpy().tobytes())
    hasher.update(batch["text"].is_valid().to_numpy(zero_copy_only=False).tobytes())
    for content, offsets in map(ragged, (batch["text"], batch["meta"])):
        hasher.update(np.diff(offsets).tobytes()).update(content[offsets[0] : offsets[-1]].data)
    return hasher.hexdigest()
