"""A snapshot's documents by number, and their tokens straight from the mapped files.

One Numba call copies pieces of documents out of many files. It cannot take a changing set of arrays cheaply, so it is
given their addresses, and checks every read against the sizes beside them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numba import njit, types
from numba.extending import intrinsic
from numba.np.numpy_support import carray
from numpy.typing import NDArray

from data_assets.entropy.tokens import BOS, BYTE_OFFSET, EOS, PAD
from data_assets.errors import UserError
from data_assets.loading.shuffling import Integers, Pieces, last_at_most
from data_assets.loading.snapshot import Snapshot, documents_in, input_of, require_split, rows_in
from data_assets.store import tables
from data_assets.store.manifests import Part
from data_assets.tokenization.report import TokenizerReport

DAMAGED = -1
MOST_MAPPED = 8192  # Files, for each column. Linux lets a process have 65,530 mappings.


class Frame(NamedTuple):
    """A document is read as `head` (unless that is 0), its stored values plus `shift`, and `tail` from there on."""

    head: int = 0
    shift: int = 0
    tail: int = 0


class Documents:
    """Those of one split, numbered by partition, file and row. Assets of other kinds have the same rows as `kind`."""

    def __init__(self, snapshot: Snapshot, kind: str, split: str) -> None:
        require_split(snapshot, kind, split)
        self.snapshot = snapshot
        self.partitions: dict[str, range] = {}
        self._files: list[tuple[int, int]] = []  # The index of a manifest, and of a part in it.
        rows, starts = [], [0]
        for which, manifest in enumerate(snapshot.of(kind)):
            first = starts[-1]
            for index, part in enumerate(manifest.parts):
                if count := documents_in(part, split):
                    rows.append(rows_in(split, part, snapshot.path(part, kind)))
                    starts.append(starts[-1] + count)
                    self._files.append((which, index))
            self.partitions[str(manifest.partition)] = range(first, starts[-1])
        self.rows, self.file_starts = np.concatenate(rows), np.array(starts)

    def __len__(self) -> int:
        return len(self.rows)

    def parts(self, kind: str) -> list[Part]:
        manifests = self.snapshot.of(kind)
        return [manifests[which].parts[index] for which, index in self._files]

    def locate(self, document: int) -> tuple[int, int]:
        """Its file and row."""
        return int(self.file_starts.searchsorted(document, "right")) - 1, int(self.rows[document])


@dataclass(frozen=True)
class MappedFile:
    batch: pa.RecordBatch
    values: NDArray[Any]
    offsets: NDArray[np.int32]


class Column:
    """One list or text column. Files are mapped as they are needed, and the oldest mappings are let go."""

    def __init__(self, documents: Documents, kind: str, name: str, frame: Frame = Frame()) -> None:  # noqa: B008
        self._documents, self._name, self._frame = documents, name, frame
        self._paths = [documents.snapshot.path(part, kind) for part in documents.parts(kind)]
        self._mapped: dict[int, MappedFile] = {}
        self._addresses = np.zeros((len(self._paths), 5), np.int64)

    def file(self, index: int) -> MappedFile:
        if index not in self._mapped:
            if len(self._mapped) >= MOST_MAPPED:
                self._addresses[oldest := next(iter(self._mapped))] = 0
                del self._mapped[oldest]
            batch = tables.map_arrow(self._paths[index])
            mapped = self._mapped[index] = MappedFile(batch, *tables.ragged(batch[self._name]))
            self._addresses[index] = addresses_of(mapped.values, mapped.offsets)
        return self._mapped[index]

    def files(self) -> Iterator[tuple[slice, MappedFile, NDArray[np.int32]]]:
        """Each file, with its documents' numbers and rows."""
        starts = self._documents.file_starts.tolist()
        for index in range(len(self._paths)):
            numbers = slice(starts[index], starts[index + 1])
            yield numbers, self.file(index), self._documents.rows[numbers]

    def lengths(self) -> NDArray[np.int32]:
        """How many values each document has stored."""
        lengths = np.empty(len(self._documents), np.int32)
        for numbers, mapped, rows in self.files():
            lengths[numbers] = np.diff(mapped.offsets)[rows]
        return lengths

    def stored(self, document: int) -> NDArray[Any]:
        file, row = self._documents.locate(document)
        mapped = self.file(file)
        return mapped.values[mapped.offsets[row] : mapped.offsets[row + 1]]

    def read(self, pieces: Pieces) -> NDArray[np.int32]:
        """The pieces' values, framed, end to end."""
        values = np.empty(size_of(pieces), np.int32)
        documents, piece, at = self._documents, 0, 0
        while True:
            piece, at, file = gather(
                pieces, piece, documents.file_starts, documents.rows, self._addresses, *self._frame, values, at
            )
            if piece == len(pieces):
                return values
            if at == DAMAGED:
                raise UserError(f"{self._paths[file]} is damaged. Run `data-assets verify`, then `data-assets build`.")
            self.file(file)


@dataclass(frozen=True)
class Tokens:
    documents: Documents
    column: Column
    lengths: NDArray[np.int32]
    pad_id: int


def byte_column(documents: Documents) -> Column:
    return Column(documents, "byte_shards", "text", Frame(BOS, BYTE_OFFSET, EOS))


def open_tokens(snapshot: Snapshot, split: str) -> Tokens:
    if not snapshot.has("shards"):
        documents = Documents(snapshot, "byte_shards", split)
        column = byte_column(documents)
        return Tokens(documents, column, column.lengths() + np.int32(2), PAD)

    report = input_of(snapshot.store, snapshot.of("shards")[0], "tokenizer").typed_report(TokenizerReport)
    eos_id, pad_id = report.eos_id, report.pad_id
    documents = Documents(snapshot, "shards", split)
    column = Column(documents, "shards", "input_ids", Frame(tail=eos_id or 0))
    lengths = column.lengths()
    if eos_id is not None:
        _count_end_of_text(documents, column, lengths, eos_id)
    return Tokens(documents, column, lengths, (eos_id or 0) if pad_id is None else pad_id)


def _count_end_of_text(documents: Documents, column: Column, lengths: NDArray[np.int32], eos_id: int) -> None:
    """Lengthen the documents that do not end in one. Only a shard that holds both kinds is looked into."""
    for part, (numbers, mapped, rows) in zip(documents.parts("shards"), column.files(), strict=True):
        if part.counts["ended"] == 0:
            lengths[numbers] += 1
        elif part.counts["ended"] < part.counts["documents"]:
            lengths[numbers] += (lengths[numbers] == 0) | (mapped.values[mapped.offsets[rows + 1] - 1] != eos_id)


def addresses_of(values: NDArray[Any], offsets: NDArray[np.int32]) -> tuple[int, ...]:
    """A file's row in the table that `gather` reads. A row of zeros stands for a file that is not mapped."""
    return offsets.ctypes.data, len(offsets), values.ctypes.data, len(values), values.itemsize


def _type_pointer(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(types.voidptr))

    return types.voidptr(types.int64), generate


_pointer: Any = intrinsic(_type_pointer)


@njit(cache=True)
def size_of(pieces: Pieces) -> int:
    """On the few pieces of a row, NumPy's overhead would outweigh the copy."""
    size = 0
    for piece in range(len(pieces)):
        size += pieces[piece, 2] - pieces[piece, 1]
    return size


@njit(cache=True)
def gather(
    pieces: Pieces,
    first_piece: int,
    file_starts: Integers,
    rows: NDArray[np.int32],
    addresses: Integers,
    head: int,
    shift: int,
    tail: int,
    out: NDArray[np.int32],
    at: int,
) -> tuple[int, int, int]:
    """Fill `out` from `at` on. Returns the piece, the place and the file at which it stopped for want of a mapping."""
    for piece in range(first_piece, len(pieces)):
        document, begin, end = pieces[piece, 0], pieces[piece, 1], pieces[piece, 2]
        file = last_at_most(file_starts, document)
        if not addresses[file, 0]:
            return piece, at, file
        row = rows[document]
        if row + 1 >= addresses[file, 1]:
            return piece, DAMAGED, file
        offsets = carray(_pointer(addresses[file, 0]), addresses[file, 1], np.int32)
        low, high = np.int64(offsets[row]), np.int64(offsets[row + 1])
        if not 0 <= low <= high <= addresses[file, 3]:
            return piece, DAMAGED, file

        stop = at + end - begin
        if head:
            if begin == 0:
                out[at] = head
                at += 1
            else:
                begin -= 1
        width, into = addresses[file, 4], out[at:stop]
        count = len(into) if low + begin + len(into) <= high else high - low - begin if low + begin < high else 0
        source = _pointer(addresses[file, 2] + (low + begin) * width)
        if width == 1:
            narrow = carray(source, count, np.uint8)
            for index in range(count):
                into[index] = narrow[index] + shift
        elif width == 2:
            middling = carray(source, count, np.uint16)
            for index in range(count):
                into[index] = middling[index] + shift
        else:
            wide = carray(source, count, np.uint32)
            for index in range(count):
                into[index] = wide[index] + shift
        for index in range(count, len(into)):
            into[index] = tail
        at = stop
    return len(pieces), at, 0
