"""Columns that are told which blocks will be read: of local files, and of a remote store."""

import os
from bisect import bisect_right
from collections.abc import Collection, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from data_assets.errors import UserError
from data_assets.loading.documents import Column, Documents, Frame
from data_assets.loading.shuffle import Integers, Pieces
from data_assets.store.indexes import Index, Pages, index_role, read_index
from data_assets.store.manifests import Part
from data_assets.store.objects import File
from data_assets.store.remote import RemoteObjects

_KEPT_INDEXES = 512
_KEPT_LAYOUTS = 128
_KEPT_FILES = 512  # Whole ones that a column keeps open, since the cache verifies a file each time that it opens it.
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
        self._wanted: dict[Block, None] = {}
        self._is_read = False  # A process that only works out positions fetches no text.

    def approach(self, files: Sequence[int]) -> None:
        """These files will soon be read."""

    def want(self, new: Collection[Block], done: Collection[Block]) -> None:
        self._wanted |= dict.fromkeys(new)
        for block in done:
            self._wanted.pop(block, None)
        if self._is_read:
            self._fetch(new)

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

    def stored(self, document: int) -> NDArray[Any]:
        self._begin()
        return super().stored(document)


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
        _keep(self._requested, file, future, _KEPT_INDEXES)
        return future

    def get(self, part: Part, role: str) -> Index:
        return self.request(part, role).result()


class _Fetch(NamedTuple):
    pages: Pages
    numbers: range  # Of those pages.
    data: Future[memoryview]
    is_whole: bool  # Whether that is all of the file.


class _Arrival(NamedTuple):
    values: NDArray[Any]
    offsets: NDArray[np.int32]  # Of all the file's rows.
    first: int  # Where the values start, by those offsets.
    addresses: tuple[int, ...]
    uncached_bytes: int


class RemoteBlocks(MappedBlocks):
    """`gather` is given each block that has arrived as if it were a file."""

    def __init__(self, documents: Documents, kind: str, name: str, frame: Frame, indexes: Indexes) -> None:
        super().__init__(documents, kind, name, frame)
        self._indexes = indexes
        self.has_room = 2 * sum(part.files[kind].size for part in self._parts) <= indexes.objects.cache.limit
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._process, self._is_read = os.getpid(), False
        self._fetches: dict[Block, _Fetch] = {}
        self._arrived: dict[Block, _Arrival] = {}
        self._unannounced: list[Block] = []
        self._files: dict[int, Future[memoryview]] = {}
        self._recent: dict[int, Pages] = {}
        self._lay_out()

    def _pages(self, file: int) -> Pages:
        if file not in self._recent:
            _keep(
                self._recent,
                file,
                Pages.of(self._indexes.get(self._parts[file], self._kind).columns[self._name]),
                _KEPT_LAYOUTS,
            )
        return self._recent[file]

    def layout(self, file: int) -> tuple[NDArray[np.int32], int]:
        return (pages := self._pages(file)).offsets, pages.width

    def last_values(self, file: int) -> NDArray[Any]:
        return np.frombuffer((index := self._pages(file).index).last, index.dtype)

    def approach(self, files: Sequence[int]) -> None:
        self._after_fork()
        for file in files if self._takes_whole_files else ():
            self._whole(file)

    def want(self, new: Collection[Block], done: Collection[Block]) -> None:
        self._after_fork()
        super().want(new, done)
        for block in (*done, *self._unannounced):
            if block not in self._wanted and (fetch := self._fetches.pop(block, None)):
                if not fetch.is_whole:
                    fetch.data.cancel()
                if self._arrived.pop(block, None):
                    self._is_laid_out = False
        self._unannounced.clear()

    def _begin(self) -> None:
        self._after_fork()
        if not self._is_read:
            self._fetch(self._wanted)
            self._is_read = True
        if not self._is_laid_out:
            self._lay_out()

    def _after_fork(self) -> None:
        if self._process != os.getpid():  # The threads did not come along.
            self._start_afresh()

    @property
    def _takes_whole_files(self) -> bool:
        """They take far fewer requests, where all of them will be read and kept. The first batch cannot wait."""
        return self.has_room and self._is_read and not self._documents.is_divided

    def _whole(self, file: int) -> Future[memoryview]:
        if not (future := self._files.get(file)) or (future.done() and future.exception()):
            objects = self._indexes.objects
            future = objects.bulk_threads.submit(objects.read_whole, self._parts[file].files[self._kind])
            _keep(self._files, file, future, _KEPT_FILES)
        return future

    def _fetch(self, blocks: Collection[Block]) -> None:
        objects, rows, whole = self._indexes.objects, self._documents.rows, self._takes_whole_files
        for number in {block.file for block in blocks} - self._recent.keys():
            self._indexes.request(self._parts[number], self._kind)
        for block in (block for block in blocks if block not in self._fetches):
            pages, file = self._pages(block.file), self._parts[block.file].files[self._kind]
            numbers = pages.covering(rows.item(block.start), rows.item(block.stop - 1))
            data = (
                self._whole(block.file) if whole else objects.threads.submit(_download, objects, file, pages, numbers)
            )
            self._fetches[block] = _Fetch(pages, numbers, data, whole)

    def _load(self, document: int) -> None:
        """Wait for this document's block, and take up all others that are there by then."""
        block = next((each for each in self._fetches if each.start <= document < each.stop), None)
        if block is None:  # One that no reader has announced, as where a pass ends.
            file = self._documents.locate(document)[0]
            pages, rows, first = self._pages(file), self._documents.rows_of(file), self._documents.file_starts[file]
            page = pages.covering(rows[document - first], rows[document - first])
            block = Block(file, *(rows.searchsorted(pages.rows[[page.start, page.stop]]) + first).tolist())
            self._fetch([block])
            self._unannounced.append(block)
        if error := self._fetches[block].data.exception():
            del self._fetches[block]  # So that it is tried again.
            raise error
        for each in self._fetches.keys() - self._arrived.keys():
            if (fetch := self._fetches[each]).data.done() and not fetch.data.exception():
                self._arrived[each] = _arrival(fetch)
        self._lay_out()
        if sum(arrival.uncached_bytes for arrival in self._arrived.values()) > _MOST_UNCACHED_BYTES:
            limit = self._indexes.objects.cache.limit / 1e9
            raise UserError(f"the blocks that are in use do not fit in a cache of {limit:g} GB. Raise cache_gb.")

    def _lay_out(self) -> None:
        starts, listed = [0], list[_Arrival | None]([None])
        for block in sorted(self._arrived):
            if block.stop > starts[-1]:
                starts += [max(block.start, starts[-1]), block.stop]
                listed += [self._arrived[block], None]
        self._starts: Integers = np.array(starts)
        self._addresses = np.array([each.addresses if each else _ABSENT for each in listed])
        self._bounds, self._listed, self._is_laid_out = starts, listed, True

    def stored(self, document: int) -> NDArray[Any]:
        self._begin()
        while not (arrival := self._listed[bisect_right(self._bounds, document) - 1]):
            self._load(document)
        row = self._documents.rows.item(document)
        return arrival.values[arrival.offsets.item(row) - arrival.first : arrival.offsets.item(row + 1) - arrival.first]


def _keep(kept: dict[Any, Any], key: object, value: object, most: int) -> None:
    kept[key] = value
    if len(kept) > most:
        del kept[next(iter(kept))]


def _arrival(fetch: _Fetch) -> _Arrival:
    pages, data = fetch.pages, fetch.data.result()
    if fetch.is_whole:
        bounds = pages.bounds(fetch.numbers)
        data = data[pages.index.start + bounds[0] : pages.index.start + bounds[-1]]
    values, first = np.frombuffer(data, pages.index.dtype), pages.offsets.item(pages.rows[fetch.numbers.start])
    column = values.ctypes.data - first * pages.width  # Where it would start.
    addresses = pages.offsets.ctypes.data, len(pages.offsets), column, first + len(values), pages.width
    return _Arrival(values, pages.offsets, first, addresses, len(data) * isinstance(data.obj, bytes))


def _download(objects: RemoteObjects, file: File, pages: Pages, numbers: range) -> memoryview:
    bounds = pages.bounds(numbers)
    start, stop = pages.index.start + bounds[0], pages.index.start + bounds[-1]
    return objects.read_range(file, start, stop, lambda data: pages.match(numbers, data))
