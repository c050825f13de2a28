"""A snapshot's documents by number, and their tokens straight from the mapped files.

One Numba call copies pieces of documents out of many files. It cannot take a changing set of arrays cheaply, so it is
given their addresses, and checks every read against the sizes beside them.
"""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numba import njit, types
from numba.extending import intrinsic
from numba.np.numpy_support import carray
from numpy.typing import NDArray

from data_assets.entropy.tokens import BOS, BYTE_OFFSET, EOS, PAD
from data_assets.errors import UserError
from data_assets.loading.shuffle import Integers, Pieces, last_at_most
from data_assets.loading.snapshot import Snapshot, documents_in, input_of, require_split, rows_in
from data_assets.store import tables
from data_assets.store.manifests import Part
from data_assets.tokenization.report import TokenizerReport

DAMAGED = -1
MOST_MAPPED = 8192  # Files, for each column. Linux lets a process have 65,530 mappings.
_AHEAD = 128  # Pieces that are looked up at a time.
_SHORT = 1024  # Values.
_EXPECTED = 128  # Files that are announced at a time.


class Frame(NamedTuple):
    """A document is read as `head` (unless that is 0), its stored values plus `shift`, and `tail` from there on."""

    head: int = 0
    shift: int = 0
    tail: int = 0


class FileSizes(NamedTuple):
    """How much each document has, in any unit, a file at a time."""

    totals: Integers
    of: Callable[[int], NDArray[np.int32]]


class Documents:
    """Those of one split, numbered by partition, file and row. Assets of other kinds have the same rows as `kind`."""

    is_divided = False  # Whether other ranks, perhaps on other machines, read the blocks that this one does not.
    has_room = True  # Whether any number of blocks may be held at once.

    def __init__(self, snapshot: Snapshot, kind: str, split: str) -> None:
        require_split(snapshot, kind, split)
        self.snapshot, self.kind, self.split = snapshot, kind, split
        self.partitions: dict[str, range] = {}
        self._files: list[tuple[int, int]] = []  # The index of a manifest, and of a part in it.
        starts = [0]
        for which, manifest in enumerate(snapshot.of(kind)):
            first = starts[-1]
            for index, part in enumerate(manifest.parts):
                if count := documents_in(part, split):
                    starts.append(starts[-1] + count)
                    self._files.append((which, index))
            self.partitions[str(manifest.partition)] = range(first, starts[-1])
        self.rows, self.file_starts, self.own_parts = np.zeros(starts[-1], np.int32), np.array(starts), self.parts(kind)
        self._starts = starts
        self._open()

    def _open(self) -> None:
        self._require(self.kind)
        for file in range(len(self._files)):
            self.rows_of(file)[:] = self._read_rows(file)

    def _read_rows(self, file: int) -> NDArray[np.int32]:
        if documents_in(part := self.own_parts[file], self.split) == part.documents:
            return np.arange(part.documents, dtype=np.int32)
        return rows_in(self.split, part, self.snapshot.path(part, self.kind))

    def __len__(self) -> int:
        return len(self.rows)

    def parts(self, kind: str) -> list[Part]:
        manifests = self.snapshot.of(kind)
        return [manifests[which].parts[index] for which, index in self._files]

    def files_of(self, numbers: range) -> range:
        return range(*self.file_starts.searchsorted([numbers.start, numbers.stop]).tolist())

    def rows_of(self, file: int) -> NDArray[np.int32]:
        return self.rows[self.file_starts[file] : self.file_starts[file + 1]]

    def locate(self, document: int) -> tuple[int, int]:
        """Its file and row."""
        return bisect_right(self._starts, document) - 1, self.rows.item(document)

    def column(self, kind: str, name: str, frame: Frame = Frame()) -> "Column":  # noqa: B008
        if kind != self.kind:
            self._require(kind)
        return Column(self, kind, name, frame)

    def _require(self, kind: str) -> None:
        self.snapshot.store.objects.require([part.files[kind] for part in self.parts(kind)])

    def expect(self, files: Sequence[int]) -> None:
        """These files will soon be opened."""

    def each_file(self, values_of: Callable[[int], NDArray[np.int32]]) -> NDArray[np.int32]:
        """A value for each document."""
        values, files = np.empty(len(self), np.int32), range(len(self._files))
        for file, (start, stop) in enumerate(pairwise(self._starts)):
            if not file % _EXPECTED:
                self.expect(files[file : file + 2 * _EXPECTED])
            values[start:stop] = values_of(file)
        return values

    def by_file(self, sizes: NDArray[np.int32]) -> FileSizes:
        starts = self._starts
        totals = np.array([sizes[start:stop].sum(dtype=np.int64) for start, stop in pairwise(starts)])
        return FileSizes(totals, lambda file: sizes[starts[file] : starts[file + 1]])


@dataclass(frozen=True)
class MappedFile:
    batch: pa.RecordBatch
    values: NDArray[Any]
    offsets: NDArray[np.int32]


class Column:
    """One list or text column. Files are mapped as they are needed, and the oldest mappings are let go."""

    def __init__(self, documents: Documents, kind: str, name: str, frame: Frame) -> None:
        self._documents, self._kind, self._name, self._frame = documents, kind, name, frame
        self._parts = documents.parts(kind)
        self._mapped: dict[int, MappedFile] = {}
        self._starts, self._addresses = documents.file_starts, np.zeros((len(self._parts), 5), np.int64)

    def _path(self, file: int) -> Path:
        return self._documents.snapshot.path(self._parts[file], self._kind)

    def file(self, index: int) -> MappedFile:
        if index not in self._mapped:
            if len(self._mapped) >= MOST_MAPPED:
                self._addresses[oldest := next(iter(self._mapped))] = 0
                del self._mapped[oldest]
            batch = tables.map_arrow(self._path(index))
            mapped = self._mapped[index] = MappedFile(batch, *tables.ragged(batch[self._name]))
            self._addresses[index] = addresses_of(mapped.values, mapped.offsets)
        return self._mapped[index]

    def layout(self, file: int) -> tuple[NDArray[np.int32], int]:
        """Where each row's values start, and the bytes of a value."""
        return (mapped := self.file(file)).offsets, mapped.values.itemsize

    def last_values(self, file: int) -> NDArray[Any]:
        return (mapped := self.file(file)).values[mapped.offsets[1:] - 1]

    def lengths_in(self, file: int) -> NDArray[np.int32]:
        """How many values each document has stored."""
        lengths, rows = np.diff(self.layout(file)[0]), self._documents.rows_of(file)
        return lengths if len(rows) == len(lengths) else lengths[rows]

    def stored(self, document: int) -> NDArray[Any]:
        file, row = self._documents.locate(document)
        mapped = self.file(file)
        return mapped.values[mapped.offsets.item(row) : mapped.offsets.item(row + 1)]

    def read(self, pieces: Pieces) -> NDArray[np.int32]:
        """The pieces' values, framed, end to end."""
        values, rows, piece, at = np.empty(size_of(pieces), np.int32), self._documents.rows, 0, 0
        while True:
            piece, at = gather(pieces, piece, self._starts, rows, self._addresses, *self._frame, values, at)
            if piece == len(pieces):
                return values
            if at == DAMAGED:
                path = self._path(self._documents.locate(pieces[piece, 0])[0])
                raise UserError(f"{path} is damaged. Run `data-assets verify`, then `data-assets build`.")
            self._load(pieces.item(piece, 0))

    def _load(self, document: int) -> None:
        self.file(self._documents.locate(document)[0])


@dataclass(frozen=True)
class Tokens:
    """Documents as they are served: between BOS and EOS, or ended with the end-of-text id if there is one."""

    documents: Documents
    column: Column
    pad_id: int
    eos_id: int | None = None

    @cached_property
    def lengths(self) -> NDArray[np.int32]:
        return self.documents.each_file(self._lengths_in)

    @property
    def by_file(self) -> FileSizes:
        """The totals are the manifests', so only a shard in which some documents are ended and some not is opened."""
        documents, parts = self.documents, self.documents.own_parts
        count, added = "tokens" if documents.kind == "shards" else "bytes", list(map(self._added, parts))
        documents.expect([file for file, each in enumerate(added) if each is None][: 2 * _EXPECTED])
        totals = [
            self._lengths_in(file).sum(dtype=np.int64)
            if each is None
            else part.counts[f"{count}:{documents.split}"] + each * documents_in(part, documents.split)
            for file, (part, each) in enumerate(zip(parts, added, strict=True))
        ]
        return FileSizes(np.array(totals, np.int64), self._lengths_in)

    def _added(self, part: Part) -> int | None:
        """How many tokens each document gains, if all gain the same."""
        if self.documents.kind != "shards":
            return 2
        return 0 if self.eos_id is None else {0: 1, part.documents: 0}.get(part.counts["ended"])

    def _lengths_in(self, file: int) -> NDArray[np.int32]:
        lengths = self.column.lengths_in(file)
        if (added := self._added(self.documents.own_parts[file])) is not None:
            return lengths + np.int32(added)
        lengths += (lengths == 0) | (self.column.last_values(file)[self.documents.rows_of(file)] != self.eos_id)
        return lengths


def byte_column(documents: Documents) -> Column:
    return documents.column("byte_shards", "text", Frame(BOS, BYTE_OFFSET, EOS))


def open_tokens(
    snapshot: Snapshot, split: str, open_documents: Callable[[Snapshot, str, str], Documents] = Documents
) -> Tokens:
    if not snapshot.has("shards"):
        documents = open_documents(snapshot, "byte_shards", split)
        return Tokens(documents, byte_column(documents), PAD)

    report = input_of(snapshot.store, snapshot.of("shards")[0], "tokenizer").typed_report(TokenizerReport)
    eos_id, pad_id = report.eos_id, report.pad_id
    documents = open_documents(snapshot, "shards", split)
    column = documents.column("shards", "input_ids", Frame(tail=eos_id or 0))
    return Tokens(documents, column, (eos_id or 0) if pad_id is None else pad_id, eos_id)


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
def _find(pieces: Pieces, file_starts: Integers, rows: NDArray[np.int32], addresses: Integers, found: Integers) -> None:
    """Each piece's file, and where its document starts and stops there. The start is below 0 if that cannot be told.

    A short document takes less time to copy than its three cache misses. Each has a loop, so that they overlap.
    """
    files, lows, highs, touched = found[0], found[1], found[2], found[3]
    for piece in range(len(pieces)):
        files[piece] = last_at_most(file_starts, pieces[piece, 0])
    for piece in range(len(pieces)):
        lows[piece] = rows[pieces[piece, 0]]
    for piece in range(len(pieces)):
        file, row = files[piece], lows[piece]
        lows[piece] = -1
        if row + 1 < addresses[file, 1]:
            offsets = carray(_pointer(addresses[file, 0]), addresses[file, 1], np.int32)
            lows[piece], highs[piece] = offsets[row], offsets[row + 1]
    for piece in range(len(pieces)):
        file, low, high = files[piece], lows[piece], highs[piece]
        if 0 <= low < high <= addresses[file, 3] and high - low < _SHORT:
            width = addresses[file, 4]
            data = carray(_pointer(addresses[file, 2] + low * width), (high - low) * width, np.uint8)
            touched[piece] = data[0] + data[len(data) // 2] + data[len(data) - 1]


@njit(cache=True, nogil=True)  # Downloads go on meanwhile.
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
) -> tuple[int, int]:
    """Fill `out` from `at` on. Returns the piece and the place at which it stopped for want of a mapping."""
    found = np.empty((4, _AHEAD), np.int64)
    for piece in range(first_piece, len(pieces)):
        turn = (piece - first_piece) % _AHEAD
        if not turn:
            _find(pieces[piece : piece + _AHEAD], file_starts, rows, addresses, found)
        begin, end, file, low, high = pieces[piece, 1], pieces[piece, 2], found[0, turn], found[1, turn], found[2, turn]
        if not addresses[file, 0]:
            return piece, at
        if not 0 <= low <= high <= addresses[file, 3]:
            return piece, DAMAGED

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
    return len(pieces), at
