"""The block shuffle: an order in which a reader needs only a few stretches of the files at any time.

A block is a run of a file's documents. A cycle takes the files in a shuffled order, `width` at a time; their blocks
in a shuffled order, `width` at a time, which is a window; and each window's documents in a shuffled order. The
manifests say how much each file holds, so a reader enters anywhere by opening only the files of that place.

Saved states depend on all of this: add a format in `state` with any change to the order.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from data_assets.errors import UserError
from data_assets.loading.documents import Column, Documents, FileSizes, Frame
from data_assets.loading.read_ahead import Block, Indexes, MappedBlocks, RemoteBlocks
from data_assets.loading.shuffle import Pieces, Stream, permutation, shuffle_key
from data_assets.loading.snapshot import Snapshot, documents_in
from data_assets.store.indexes import first_rows, page_bytes
from data_assets.store.remote import RemoteObjects

# A stream has about 512 blocks, 16 of them in use, so that those and the next 16 are under a tenth of it.
# Below 8 MB fewer are in use. Above 2 GB there are more blocks, and from 8 GB on 64 are in use.
_BLOCKS, _BLOCKS_PER_OPEN, _MOST_OPEN = 512, 32, 64
_LEAST_BYTES, _MOST_BYTES = 16 << 10, 4 << 20
_MAIN_COLUMNS = {"shards": "input_ids", "byte_shards": "text", "patches": "patch_lengths"}


class BlockDocuments(Documents):
    """No file is opened before it is needed. With `by_partition`, each partition's blocks suit its own size."""

    def __init__(self, snapshot: Snapshot, kind: str, split: str, *, by_partition: bool) -> None:
        self._by_partition, self._columns = by_partition, list[MappedBlocks]()
        self._held: dict[Hashable, Sequence[Block]] = {}
        self._holders: Counter[Block] = Counter()
        objects = snapshot.store.objects
        self._indexes = Indexes(objects) if isinstance(objects, RemoteObjects) else None
        super().__init__(snapshot, kind, split)

    def _open(self) -> None:
        self._is_loaded = np.zeros(len(self.own_parts), np.bool_)
        sizes = np.array([part.files[self.kind].size for part in self.own_parts], np.int64)
        self._stream_bytes = np.full(len(sizes), sizes.sum())
        for files in map(self.files_of, self.partitions.values()) if self._by_partition else ():
            self._stream_bytes[files.start : files.stop] = sizes[files.start : files.stop].sum()

    def rows_of(self, file: int) -> NDArray[np.int32]:
        rows = self.rows[self.file_starts[file] : self.file_starts[file + 1]]
        if not self._is_loaded[file]:
            part = self.own_parts[file]
            if self._indexes and documents_in(part, self.split) < part.documents:
                rows[:] = self._indexes.get(part, self.kind).rows_in(self.split)
            else:
                rows[:] = self._read_rows(file)
            self._is_loaded[file] = True
        return rows

    def column(self, kind: str, name: str, frame: Frame = Frame()) -> Column:  # noqa: B008
        if self._indexes:
            self._columns.append(column := RemoteBlocks(self, kind, name, frame, self._indexes))
            self.has_room &= column.has_room
        else:
            self._require(kind)
            self._columns.append(MappedBlocks(self, kind, name, frame))
        return self._columns[-1]

    @cached_property
    def _main(self) -> Column:
        return self.column(self.kind, _MAIN_COLUMNS[self.kind])

    def expect(self, files: Sequence[int]) -> None:
        if self._indexes:
            for file in files:
                self._indexes.request(self.own_parts[file], self.kind)

    def approach(self, files: Sequence[int]) -> None:
        """These files will soon be read."""
        self.expect(files)
        for column in self._columns:
            column.approach(files)

    def _block_bytes(self, file: int) -> int:
        return min(max(int(self._stream_bytes[file]) // _BLOCKS, _LEAST_BYTES), _MOST_BYTES)

    def open_blocks(self, file: int) -> int:
        """How many blocks of this file's stream are in use at a time: a power of two."""
        most = (int(self._stream_bytes[file]) + _BLOCKS) // (_BLOCKS_PER_OPEN * self._block_bytes(file))
        return min(1 << max(most.bit_length() - 1, 0), _MOST_OPEN)

    def blocks(self, file: int) -> list[Block]:
        """They are whole pages, so that each can be verified with nothing else fetched."""
        offsets, width = self._main.layout(file)
        page = page_bytes(int(offsets[-1]) * width)
        bounds = first_rows(offsets, width, max(1, (self._block_bytes(file) + page // 2) // page))
        numbers = (self.rows_of(file).searchsorted(bounds) + self.file_starts[file]).tolist()
        return [Block(file, start, stop) for start, stop in pairwise(numbers) if start < stop]

    def close(self) -> None:
        for reader in list(self._held):
            self.hold(reader, ())

    def hold(self, reader: Hashable, blocks: Sequence[Block]) -> None:
        """These blocks are about to be read, and the reader is done with any others."""
        if blocks == (before := self._held.get(reader, ())):
            return
        self._held[reader], holders = blocks, self._holders
        new = [block for block in blocks if block not in holders]
        holders.update(blocks)
        holders.subtract(before)
        done = {block for block in before if not holders[block]}
        for block in done:
            del holders[block]
        for column in self._columns:
            column.want(new, done)


class Cut(NamedTuple):
    cycle: int
    start: int
    stop: int
    lane_end: int  # Nothing is fetched beyond it.


@dataclass(frozen=True)
class Window:
    """Blocks whose documents are shuffled together, and where they lie in the cycle."""

    blocks: Sequence[Block]
    sizes: Sequence[NDArray[np.int32]]
    key: int
    start: int
    stop: int

    @cached_property
    def _shuffled(self) -> tuple[Stream, NDArray[np.int64]]:
        numbers = np.concatenate([np.arange(block.start, block.stop) for block in self.blocks])
        return Stream(np.concatenate(self.sizes), range(len(numbers)), self.key), numbers

    def cut(self, start: int, stop: int) -> Pieces:
        stream, numbers = self._shuffled
        pieces = stream.cut(0, max(start - self.start, 0), stop - self.start)
        pieces[:, 0] = numbers[pieces[:, 0]]
        return pieces


class BlockStream(Stream):
    """It is read at one place, with wide windows, or at several (`lanes`) with one block to a window."""

    def __init__(
        self, documents: BlockDocuments, sizes: FileSizes, numbers: range, key: int, *, in_lanes: bool
    ) -> None:
        self._documents, self._file_sizes, self._key = documents, sizes, key
        self._files = files = documents.files_of(numbers)
        self.size = int(sizes.totals[files.start : files.stop].sum())
        blocks = documents.open_blocks(files.start) if files else 1
        self.lanes, self._width = (max(1, min(blocks, self.size)), 1) if in_lanes else (1, blocks)
        self._open_lanes: set[int] = set()
        self._current: tuple[int, Window] | None = None  # A cycle and its window, while that and the next are held.

    @cached_property
    def _groups(self) -> Callable[[int], tuple[list[int], list[int], list[int]]]:
        return lru_cache(4)(self._make_groups)

    @cached_property
    def _windows(self) -> Callable[[int, int], list[Window]]:
        return lru_cache(2 * self.lanes + 2)(self._make_windows)

    def cut(self, cycle: int, start: int, stop: int) -> Pieces:
        """Also fetches what follows, from the second call on: the first batch must not wait for that."""
        if (
            self._current
            and self._current[0] == cycle
            and (window := self._current[1]).start <= start < stop <= window.stop
        ):
            return window.cut(start, stop)
        if start >= (stop := min(stop, self.size)):
            return np.empty((0, 3), np.int64)
        pieces = self.cut_lane(0, [Cut(cycle, start, stop, self.size)], read_ahead=(is_open := self.is_open(0)))
        # After a cut across windows, the next one comes here again, to let go of the earlier ones.
        self._current = (cycle, self._window_at(cycle, start)) if is_open and len(pieces) == 1 else None
        return np.concatenate(pieces)

    def cut_lane(self, lane: int, cuts: Sequence[Cut], *, read_ahead: bool) -> list[Pieces]:
        """The cuts' pieces, by window. Their blocks are held until the lane is next cut."""
        pieces, blocks = [], list[Block]()
        for cycle, start, stop, _ in cuts:
            while start < stop:
                window = self._window_at(cycle, start)
                pieces.append(window.cut(start, stop))
                blocks += window.blocks
                start = window.stop
        if read_ahead and start < cuts[-1].lane_end:
            self.approach(cycle, start, cuts[-1].lane_end)
            blocks += self._window_at(cycle, start).blocks
        self._open_lanes.add(lane)
        self._documents.hold((self._key, lane), blocks)
        return pieces

    def approach(self, cycle: int, position: int, lane_end: int = 0) -> None:
        """Start to fetch the files at this place, and those that follow them if the lane goes on that far."""
        files, bounds, starts = self._groups(cycle)
        group = bisect_right(starts, position) - 1
        self._documents.approach(files[bounds[group] : bounds[group + 1 + (starts[group + 1] < lane_end)]])

    def is_open(self, lane: int) -> bool:
        return lane in self._open_lanes

    def close(self) -> None:
        self._current = None
        while self._open_lanes:
            self._documents.hold((self._key, self._open_lanes.pop()), ())

    def sample(self) -> Stream:
        """The first window, to measure the data by."""
        return BlockSample(self, self._window_at(0, 0).stop)

    def _window_at(self, cycle: int, position: int) -> Window:
        windows = self._windows(cycle, bisect_right(self._groups(cycle)[2], position) - 1)
        return windows[bisect_right(windows, position, key=lambda window: window.start) - 1]

    def _make_groups(self, cycle: int) -> tuple[list[int], list[int], list[int]]:
        """The files in order, and where each group of them starts: among those, and in the cycle."""
        files = permutation(len(self._files), shuffle_key(self._key, "files", cycle)) + self._files.start
        bounds = _even_bounds(len(files), max(1, len(files) // self._width))
        starts = np.cumulative_sum(self._file_sizes.totals[files], include_initial=True)[bounds]
        return files.tolist(), bounds, starts.tolist()

    def _make_windows(self, cycle: int, group: int) -> list[Window]:
        order, bounds, starts = self._groups(cycle)
        self._documents.expect(files := order[bounds[group] : bounds[group + 1]])
        listed = []
        for file in files:
            sizes, first = self._file_sizes.of(file), int(self._documents.file_starts[file])
            listed += [
                (block, sizes[block.start - first : block.stop - first]) for block in self._documents.blocks(file)
            ]
        key = shuffle_key(self._key, "blocks", cycle, group)
        listed = [listed[index] for index in permutation(len(listed), key).tolist()]
        places = list(accumulate((int(sizes.sum(dtype=np.int64)) for _, sizes in listed), initial=starts[group]))
        if places[-1] != starts[group + 1]:
            raise UserError("a shard does not hold what its manifest says. Run `data-assets verify`.")
        return [
            Window(
                [b for b, _ in listed[low:high]], [s for _, s in listed[low:high]], key + low, places[low], places[high]
            )
            for low, high in pairwise(_even_bounds(len(listed), -(-len(listed) // self._width)))
        ]


class BlockSample(Stream):
    """The start of a stream."""

    def __init__(self, stream: BlockStream, size: int) -> None:
        self._stream, self.size = stream, size

    def cut(self, cycle: int, start: int, stop: int) -> Pieces:
        return np.concatenate(self._stream.cut_lane(0, [Cut(0, start, min(stop, self.size), 0)], read_ahead=False))

    def close(self) -> None:
        self._stream.close()


def _even_bounds(count: int, parts: int) -> list[int]:
    return [part * count // parts for part in range(parts + 1)]
