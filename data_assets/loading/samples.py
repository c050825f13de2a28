"""The one sampling mechanism: a numbered sequence of samples, any of which can be read without those before it.

Without weights, all documents form one stream. With weights, each partition is a stream and a `Mix` interleaves their
rows. A stream starts over, in a new order, whenever it runs out. Subclasses say how a stream is cut into rows; ranks,
workers and batch sizes only decide who reads which numbers.
"""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from data_assets.errors import UserError
from data_assets.loading.blocks import BlockDocuments, BlockStream
from data_assets.loading.documents import Documents, FileSizes
from data_assets.loading.mix import Mix
from data_assets.loading.shuffle import Integers, Stream, shuffle_key
from data_assets.loading.snapshot import Snapshot
from data_assets.mixtures.weights import Weights

IGNORED = -100  # PyTorch's `ignore_index`.


@dataclass(frozen=True)
class Order:
    """What decides the order, beside the data and how it is cut into rows."""

    split: str
    seed: int
    weights: dict[str, float] | None  # By partition or glob.
    epoch: int = 0  # From `set_epoch`.
    partition_ids: bool = False  # Whether batches say where each row is from. It moves none.
    in_blocks: bool = False

    def documents(self, snapshot: Snapshot, kind: str, split: str) -> Documents:
        if self.in_blocks:
            return BlockDocuments(snapshot, kind, split, by_partition=bool(self.weights))
        return Documents(snapshot, kind, split)


class Samples(ABC):
    batched: ClassVar[bool] = True  # Otherwise a sample is a record, and none is made up to fill the last step.
    packed: ClassVar[bool] = True  # Whether a row may hold several documents.
    in_lanes: ClassVar[bool] = False
    per_epoch: int

    def __init__(self, documents: Documents, sizes: NDArray[np.int32] | FileSizes, order: Order) -> None:
        self.documents, self.key = documents, shuffle_key(order.seed, order.epoch)
        by_file = sizes if isinstance(sizes, FileSizes) else documents.by_file(sizes)
        self._stream: Callable[[range, int], Stream]
        if isinstance(documents, BlockDocuments):
            self._stream = partial(BlockStream, documents, by_file, in_lanes=self.in_lanes)
            weakref.finalize(self, documents.close)  # The cache should not have to wait for Python's collector.
        else:
            self._stream = partial(Stream, documents.each_file(sizes.of) if isinstance(sizes, FileSizes) else sizes)
        self.whole = self._stream(range(len(documents)), self.key)
        totals = np.cumulative_sum(by_file.totals, include_initial=True)
        ends = documents.file_starts.searchsorted([0, *(numbers.stop for numbers in documents.partitions.values())])
        own = dict(zip(documents.partitions, np.diff(totals[ends]).tolist(), strict=True))
        self._weights = Weights(order.weights).by_partition(own, order.split) if order.weights else {}
        self.partitions = list(self._weights or own)
        self.streams = [
            self._stream(documents.partitions[name], shuffle_key(self.key, name)) for name in self._weights
        ] or [self.whole]
        if not self.whole.size:
            raise UserError(f"the chosen partitions have nothing to serve in split {order.split!r}")
        if order.partition_ids and self.packed and len(self.streams) < len(self.partitions):
            raise UserError(
                "without weights a row holds documents of several partitions, so it has no partition id. "
                'weights={"*": 1} keeps the same proportions, with each row from one partition.'
            )

    @property
    def derived(self) -> dict[str, int]:
        """The settings that were not given, and that it has worked out from the data."""
        return {}

    @cached_property
    def mix(self) -> Mix:
        return Mix(list(self._weights.values()) or [1])

    @abstractmethod
    def read(self, first: int, count: int, rows: int) -> dict[str, Any]:
        """`count` samples from `first` on, as arrays of `rows` rows. The rows left over are masked."""

    def partition_ids(self, first: int, count: int) -> Integers:
        """Each sample's index in `partitions`."""
        ids = np.empty(count, np.int64)
        for stream, _, places in self.mix.runs(first, count):
            ids[places] = stream
        return ids

    def total(self, epochs: int) -> int:
        return epochs * self.per_epoch

    def reach(self, stop: int, epochs: int) -> int:
        """`stop`, or the total if that is less."""
        return min(stop, self.total(epochs))

    def bookmarks(self, position: int) -> str:
        """What else a state needs for `restore` to find this position at once."""
        return ""

    def restore(self, position: int, bookmarks: str) -> None:  # noqa: B027
        """Prepare to read from `position` on."""

    def spans(self, first: int, count: int, rows: Sequence[int]) -> Iterator[tuple[int, int, int, Integers]]:
        """The samples as runs that stay in one cycle, of `rows[stream]`: the stream, cycle, first row and places."""
        for stream, start, places in self.mix.runs(first, count):
            cycle, row = divmod(start, rows[stream])
            while (left := rows[stream] - row) < len(places):
                yield stream, cycle, row, places[:left]
                cycle, row, places = cycle + 1, 0, places[left:]
            yield stream, cycle, row, places
