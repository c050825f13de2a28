"""Columns that are told which blocks will be read: of local files, and of a remote store."""

import os
from collections.abc import Collection
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from data_assets.errors import UserError
from data_assets.loading.documents import Column, Documents, Frame
from data_assets.loading.shuffling import Integers, Pieces
from data_assets.store.indexes import Index, Pages, index_role, read_index
from data_assets.store.manifests import Part
from data_assets.store.objects import File
from data_assets.store.remote import RemoteObjects

_KEPT_INDEXES = 512
_FIRST_READS = 128
_MOST_UNCACHED_BYTES = 512 << 20  # Of blocks that a column holds in memory, because the cache has no room.
_MEMORY_PAGE_BYTES = 4096
_ABSENT: tuple[int, ...] = (0, 0, 0, 0, 0)


class Block(NamedTuple):
    file: int
    start: int  # Documents' numbers.
    stop: int


class MappedBlocks(Column):
    """Reads each block in one sweep, before its documents are picked at random. That suits a slow disk."""

    def __init__(self, documents: Documents, kind: str, name: str, frame: Frame) -> None:
        super().__init__(documents, kind, name, frame)
        self._wanted: Collection[Block] = ()
        self._is_read = False  # A process that only works out positions fetches no text.

    def want(self, blocks: Collection[Block]) -> None:
        before, self._wanted = self._wanted, blocks
        if self._is_read:
            self._fetch([block for block in blocks if block not in before])

    def _fetch(self, blocks: Collection[Block]) -> None:
        for block in blocks:
            mapped, rows = self.file(block.file), self._documents.rows
            start, stop = mapped.offsets[rows[block.start]], mapped.offsets[rows[block.stop - 1] + 1]
            mapped.values[start : stop : _MEMORY_PAGE_BYTES // mapped.values.itemsize].sum()

    def _begin(self) -> None:
        if not self._is_read:
            self._is_read = True
            self._fetch(self._wanted)

    def read(self, pieces: Pieces) -> NDArray[np.int32]:
        self._begin()
        return super().read(pieces)


class Indexes:
    """Those that were used last."""

    def __init__(self, objects: RemoteObjects) -> None:
        self.objects, self._process = objects, os.getpid()
        self._requested: dict[File, Future[Index]] = {}

    def request(self, part: Part, role: str) -> Future[Index]:
        if self._process != os.getpid():  # The threads did not come along.
            self._process, self._requested = os.getpid(), {}
        if not (file := part.files.get(index_role(role))):
            raise UserError(f"{role} was not pushed to {self.objects.bucket.location}, so it cannot be read there.")
        future = self._requested.pop(file, None)
        if not future or (future.done() and future.exception()):
            future = self.objects.threads.submit(lambda: read_index(self.objects.read(file)))
        self._requested[file] = future
        if len(self._requested) > _KEPT_INDEXES:
            del self._requested[next(iter(self._requested))]
        return future

    def get(self, part: Part, role: str) -> Index:
        return self.request(part, role).result()


class _Fetch(NamedTuple):
    pages: Pages
    numbers: range  # Of those pages.
    data: Future[memoryview]
    is_whole: bool  # Whether that is all of the file.


class RemoteBlocks(MappedBlocks):
    """`gather` is given each block that has arrived as if it were a file."""

    def __init__(self, documents: Documents, kind: str, name: str, frame: Frame, indexes: Indexes) -> None:
        super().__init__(documents, kind, name, frame)
        self._indexes, self._process = indexes, os.getpid()
        self._fetches: dict[Block, _Fetch] = {}
        self._arrived: dict[Block, NDArray[Any]] = {}
        self._rows: dict[Block, tuple[int, ...]] = {}  # Theirs in the table of addresses.
        self._recent: tuple[int, Pages] | None = None
        self._lay_out()
        self._has_room = 2 * sum(part.files[kind].size for part in self._parts) <= indexes.objects.cache.limit
        self._served = 0  # Reads.

    def _require_files(self) -> None:
        """A missing one is found when it is asked for."""

    def _pages(self, file: int) -> Pages:
        if not self._recent or self._recent[0] != file:
            self._recent = file, Pages.of(self._indexes.get(self._parts[file], self._kind).columns[self._name])
        return self._recent[1]

    def layout(self, file: int) -> tuple[NDArray[np.int32], int]:
        return (pages := self._pages(file)).offsets, pages.width

    def last_values(self, file: int) -> NDArray[Any]:
        return np.frombuffer((index := self._pages(file).index).last, index.dtype)

    def want(self, blocks: Collection[Block]) -> None:
        self._after_fork()
        super().want(blocks)  # First, since a new block may lie in the same file as one that is done with.
        if done := [block for block in self._fetches if block not in blocks]:
            for block in done:
                if not (fetch := self._fetches.pop(block)).is_whole:
                    fetch.data.cancel()
                self._arrived.pop(block, None)
                self._rows.pop(block, None)
            self._lay_out()

    def _begin(self) -> None:
        self._after_fork()
        super()._begin()
        self._served += 1

    def _after_fork(self) -> None:
        if self._process != os.getpid():
            self._process, self._is_read, self._served = os.getpid(), False, 0
            self._fetches, self._arrived, self._rows, self._recent = {}, {}, {}, None
            self._lay_out()

    def _fetch(self, blocks: Collection[Block]) -> None:
        """Whole files take far fewer requests, where all of them will be read and kept. The first batch cannot wait."""
        objects, rows = self._indexes.objects, self._documents.rows
        whole = self._has_room and self._served > _FIRST_READS and not self._documents.is_divided
        for block in blocks:
            self._indexes.request(self._parts[block.file], self._kind)
        for block in (block for block in blocks if block not in self._fetches):
            pages = self._pages(block.file)
            numbers = pages.covering(rows.item(block.start), rows.item(block.stop - 1))
            file = self._parts[block.file].files[self._kind]
            if whole:
                begun = (own.data for each, own in self._fetches.items() if each.file == block.file and own.is_whole)
                data = next(begun, None) or objects.threads.submit(objects.read_whole, file)
            else:
                data = objects.threads.submit(_download, objects, file, pages, numbers)
            self._fetches[block] = _Fetch(pages, numbers, data, whole)

    def _load(self, document: int) -> None:
        self._await(document)
        self._lay_out()

    def _await(self, document: int) -> Block:
        block = next((each for each in self._fetches if each.start <= document < each.stop), None)
        if block is None:  # One that no reader has announced, as where a pass ends.
            file = self._documents.locate(document)[0]
            pages, rows, first = self._pages(file), self._documents.rows_of(file), self._documents.file_starts[file]
            page = pages.covering(rows[document - first], rows[document - first])
            block = Block(file, *(rows.searchsorted(pages.rows[[page.start, page.stop]]) + first).tolist())
            self._fetch([block])
        if block not in self._arrived:
            fetch = self._fetches[block]
            try:
                self._arrived[block] = np.frombuffer(_bytes_of(fetch), fetch.pages.index.dtype)
            except UserError:
                self._fetches = {
                    key: own for key, own in self._fetches.items() if own.data is not fetch.data
                }  # To retry.
                raise
            values, pages = self._arrived[block], fetch.pages
            first = pages.offsets.item(pages.rows[fetch.numbers.start])
            column = values.ctypes.data - first * pages.width  # Where it would start.
            self._rows[block] = pages.offsets.ctypes.data, len(pages.offsets), column, first + len(values), pages.width
            views = (_bytes_of(self._fetches[each]) for each in self._arrived)
            if _is_uncached(fetch.data.result()) and sum(map(len, filter(_is_uncached, views))) > _MOST_UNCACHED_BYTES:
                limit = self._indexes.objects.cache.limit / 1e9
                raise UserError(f"the blocks that are in use do not fit in a cache of {limit:g} GB. Raise cache_gb.")
        return block

    def _lay_out(self) -> None:
        starts, addresses = [0], [_ABSENT]
        for block in sorted(self._rows):
            if block.stop > starts[-1]:
                starts += [max(block.start, starts[-1]), block.stop]
                addresses += [self._rows[block], _ABSENT]
        self._starts: Integers = np.array(starts)
        self._addresses = np.array(addresses)

    def stored(self, document: int) -> NDArray[Any]:
        self._begin()
        pages, numbers, *_ = self._fetches[block := self._await(document)]
        row, first = self._documents.rows[document], pages.offsets[pages.rows[numbers.start]]
        return self._arrived[block][pages.offsets[row] - first : pages.offsets[row + 1] - first]


def _bytes_of(fetch: _Fetch) -> memoryview:
    bounds, start = fetch.pages.bounds(fetch.numbers), fetch.pages.index.start
    return fetch.data.result()[start + bounds[0] : start + bounds[-1]] if fetch.is_whole else fetch.data.result()


def _is_uncached(data: memoryview) -> bool:
    return isinstance(data.obj, bytes)


def _download(objects: RemoteObjects, file: File, pages: Pages, numbers: range) -> memoryview:
    bounds = pages.bounds(numbers)
    start, stop = pages.index.start + bounds[0], pages.index.start + bounds[-1]
    return objects.read_range(file, start, stop, lambda data: pages.match(numbers, data))
