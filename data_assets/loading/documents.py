"""A snapshot's documents by number, and their values straight from the mapped files."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from data_assets.errors import UserError
from data_assets.loading.gathering import DAMAGED, Frame, addresses_of, gather, size_of
from data_assets.loading.shuffling import Pieces
from data_assets.loading.snapshot import Snapshot
from data_assets.loading.splits import documents_in, require_split, rows_in
from data_assets.store import tables
from data_assets.store.manifests import Part

MOST_MAPPED = 8192  # Files, for each column. Linux lets a process have 65,530 mappings.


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
class Mapped:
    batch: pa.RecordBatch
    values: NDArray[Any]
    offsets: NDArray[np.int32]


class Column:
    """One list or text column. Files are mapped as they are needed, and the oldest mappings are let go."""

    def __init__(self, documents: Documents, kind: str, name: str, frame: Frame = Frame()) -> None:  # noqa: B008
        self._documents, self._name, self._frame = documents, name, frame
        self._paths = [documents.snapshot.path(part, kind) for part in documents.parts(kind)]
        self._mapped: dict[int, Mapped] = {}
        self._addresses = np.zeros((len(self._paths), 5), np.int64)

    def file(self, index: int) -> Mapped:
        if index not in self._mapped:
            if len(self._mapped) >= MOST_MAPPED:
                self._addresses[oldest := next(iter(self._mapped))] = 0
                del self._mapped[oldest]
            batch = tables.map_arrow(self._paths[index])
            mapped = self._mapped[index] = Mapped(batch, *tables.ragged(batch[self._name]))
            self._addresses[index] = addresses_of(mapped.values, mapped.offsets)
        return self._mapped[index]

    def files(self) -> Iterator[tuple[slice, Mapped, NDArray[np.int32]]]:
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
