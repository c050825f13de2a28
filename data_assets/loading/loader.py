"""Dealing a sequence of samples to ranks and workers, and resuming it.

Each step takes the next `batch_size * world_size` samples, and rank `r` reads the `r`th batch of them. Workers take
steps in turn, which is the order in which a `DataLoader` collects them. So one number is the whole job's position.
"""

import sys
import warnings
import weakref
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import msgspec
import numpy as np
import torch
from torch.utils.data import IterableDataset, get_worker_info

from data_assets.errors import UserError
from data_assets.loading.arguments import whole_number
from data_assets.loading.distributed import Sharding, called_by_accelerate, require_same_order, require_single_sharding
from data_assets.loading.freshness import OutdatedWarning
from data_assets.loading.lanes import Lanes
from data_assets.loading.samples import Order, Samples
from data_assets.loading.snapshot import Snapshot, input_of, load_tokenizer, reopen_snapshot
from data_assets.loading.state import CONTINUED, RESHUFFLED, Consumer, SharedState, State, read_state

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

Batch = dict[str, Any]


@dataclass(eq=False)
class _Cursor:
    """How far one pass has come. Several may be open, as when a training loop looks at the first batch."""

    position: int
    batches: int = 0
    has_ended: bool = False
    iterator: "weakref.ref[_Pass] | None" = None
    before: "_Before | None" = None

    @property
    def is_open(self) -> bool:
        return not self.has_ended and not self.is_dropped

    @property
    def is_dropped(self) -> bool:
        return not (self.iterator and self.iterator())


class _Before(NamedTuple):
    """The loader as a new pass found it."""

    cursor: _Cursor | None
    start: State
    origin: State
    consumer: Consumer
    is_rewound: bool


class Loader(IterableDataset[Batch]):
    """Yields whole batches, so give a `DataLoader` `batch_size=None`.

    A pass begins at the state that was loaded until one has run to its end, and from then on at the first sample.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        partitions: Container[str] | None,
        make_samples: Callable[..., Samples],
        order: Order,
        sharding: Sharding,
        settings: dict[str, Any],
    ) -> None:
        self._snapshot, self._partitions, self._make_samples = snapshot, partitions, make_samples
        self._store, self._order, self._sharding = snapshot.store, order, sharding
        self._opened: Samples | None = make_samples(snapshot, order)
        self._derived = list(self._opened.derived)  # These settings are taken from a state that is loaded.
        self._start = self._first_state(settings | self._opened.derived)
        self._earlier_start = self._origin = self._start  # The origin is the start of the pass under way.
        self._cursor: _Cursor | None = None  # Of the pass that was last begun or read.
        self._shared = SharedState()
        self._compare_ranks("loader", **settings, batch_size=sharding.batch_size, snapshot=snapshot.name)

    def __getstate__(self) -> dict[str, Any]:
        require_single_sharding(self._sharding)  # A spawned worker cannot tell who started it.
        return self.__dict__ | {"_opened": None, "_cursor": None}  # It maps the files itself.

    def __len__(self) -> int:
        """How many batches a pass gives."""
        if self._sharding.epochs is None:
            raise TypeError("an endless loader has no len()")
        first = self._next_start().sample + (0 if self._samples.batched else self._sharding.rank)
        return len(range(first, self._samples.total(self._sharding.epochs), self._sharding.step))

    def __iter__(self) -> Iterator[Batch]:
        require_single_sharding(self._sharding)
        worker, shared = get_worker_info(), self._shared
        if not worker:
            self._undo_peek()
        elif published := shared.poll():
            self._start = published
        before = _Before(self._cursor, self._start, self._origin, shared.consumer, shared.is_rewound)
        if (start := self._next_start()) is not self._start:
            self._start = start
            shared.is_rewound = True
        self._begin_at(start)
        if not worker:
            shared.consumer = Consumer.ACCELERATE if called_by_accelerate() else Consumer.OWNER
        elif shared.consumer != Consumer.RESTORED_WORKERS:
            shared.consumer = Consumer.WORKERS
        if before.cursor:
            before.cursor.before = None  # Or every pass would be kept.
        turn = worker.id if worker and not start.worker else 0
        self._cursor = cursor = _Cursor(start.sample + turn * self._sharding.step, before=before)
        stride = self._sharding.step * (worker.num_workers if worker else 1)
        iterator = _Pass(self, self._batches(start, cursor, stride))
        cursor.iterator = weakref.ref(iterator)
        return iterator

    def set_epoch(self, epoch: int) -> None:
        """Start the next pass afresh, in an order of this epoch's own. A state loaded for the same epoch stands.

        With weights, that is where the pass of the epoch before ends, so no partition repeats before it is used up.
        """
        if (epoch := whole_number("epoch", epoch, 0)) == self._start.epoch:
            return
        skipped = epoch * (self._sharding.epochs or 0) if self._start.format == CONTINUED else 0
        start, origin = self._start.rewound(epoch=epoch, skipped_epochs=skipped), self._origin
        if skipped and not origin.shuffle and self._offset(start) >= self._offset(origin) + origin.sample:
            start = start.rewound(bookmarks=self._samples.bookmarks(self._offset(start)))
        self._set_start(start)

    def state_dict(self, batches_consumed: int | None = None) -> dict[str, Any]:
        """The position after the last batch given, or after `batches_consumed` of this pass. All ranks agree on it."""
        worker = get_worker_info()
        if not worker and self._cursor and batches_consumed != self._cursor.batches:  # Else the caller counts it.
            self._undo_peek()
        if not worker and self._shared.consumer == Consumer.RESTORED_WORKERS:
            raise UserError("this loader's workers were restored by a StatefulDataLoader, so take the state from that")
        if not worker and batches_consumed is None and (ambiguity := self._ambiguity()):
            raise UserError(
                f"{ambiguity}, and only your loop knows how far it has come. "
                "Call state_dict(batches_consumed=n), with n counted from the start of this pass."
            )
        if not worker and self._shared.is_rewound and self._origin.sample:  # By workers, for the pass under way.
            self._begin_at(self._next_start())
        position = self._cursor.position if self._cursor else self._origin.sample
        if batches_consumed is not None:
            if batches_consumed < 0:
                raise UserError(f"batches_consumed cannot be {batches_consumed}")
            position = self._origin.sample + int(batches_consumed) * self._sharding.step
        position = max(self._reach(position), self._origin.sample)
        bookmarks = self._samples.bookmarks(self._offset(self._origin) + position)
        release = self._snapshot.store.release
        state = msgspec.structs.replace(
            self._origin,
            sample=position,
            bookmarks=bookmarks,
            worker=self._worker(),
            release=release.name if release else msgspec.UNSET,
        )
        result: dict[str, Any] = msgspec.to_builtins(state)
        return result

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from a state, on the data it was taken on. Batch size, world size and `epochs` may have changed."""
        state = self._read_state(state_dict)
        if state.worker and state.worker != self._worker():
            _, workers, batch_size, world_size = state.worker
            raise UserError(
                f"this state is that of one of {workers} workers, with batch_size={batch_size} and "
                f"world_size={world_size}. For one that suits any, save loader.state_dict(batches_consumed=n)."
            )
        earlier = self._start
        self._set_start(state)
        self._earlier_start = earlier
        if get_worker_info():
            self._shared.consumer = Consumer.RESTORED_WORKERS
        elif state.snapshot != earlier.snapshot and state.asset == earlier.asset:
            message = f"{state.asset} has changed since this state was taken, and is served as it was then."
            message += " `loader.tokenizer()` gives the tokenizer of that time." * self._snapshot.has("shards")
            warnings.warn(message, OutdatedWarning, stacklevel=2)

    def tokenizer(self, **options: Any) -> "PreTrainedTokenizerBase":
        """The tokenizer of the ids that it serves. After `load_state_dict`, that may be an earlier one."""
        snapshot = self._snapshot
        if not snapshot.has("shards"):
            raise UserError("this loader serves bytes, so it has no tokenizer")
        return load_tokenizer(
            snapshot.store, input_of(snapshot.store, snapshot.of("shards")[0], "tokenizer"), **options
        )

    @property
    def partitions(self) -> list[str]:
        """The names that `partition_ids` stand for."""
        return list(self._samples.partitions)

    def _first_state(self, settings: dict[str, Any]) -> State:
        snapshot = self._snapshot
        return State(CONTINUED if self._order.weights else RESHUFFLED, settings, str(snapshot.asset), snapshot.name)

    def _read_state(self, given: Mapping[str, Any]) -> State:
        return read_state(given, self._start.settings, self._derived)

    def _reopen(self, start: State) -> Snapshot:
        if start.release:
            with suppress(UserError):  # It may have been deleted, and its data still be there.
                return reopen_snapshot(self._store.at(start.release), start.asset, self._partitions, start.snapshot)
        try:
            return reopen_snapshot(self._store, start.asset, self._partitions, start.snapshot)
        except UserError as error:
            raise UserError(f"{error}{f' It was release {start.release}.' if start.release else ''}") from None

    @property
    def _samples(self) -> Samples:
        if self._opened is None:
            self._opened = self._open(self._snapshot, self._origin)
            self._opened.restore(self._offset(self._origin) + self._origin.sample, self._origin.bookmarks)
        return self._opened

    def _open(self, snapshot: Snapshot, start: State) -> Samples:
        derived = {name: start.settings[name] for name in self._derived}
        return self._make_samples(snapshot, replace(self._order, epoch=start.shuffle), **derived)

    def _offset(self, start: State) -> int:
        """The number of the first sample of that pass. A state's `sample` and a cursor count from there."""
        return start.skipped_epochs and start.skipped_epochs * self._samples.per_epoch

    def _undo_peek(self) -> None:
        """Forget a pass that was dropped after one batch, or behind another that is still open."""
        cursor, shared = self._cursor, self._shared
        if not (cursor and cursor.is_dropped and shared.consumer == Consumer.OWNER and (before := cursor.before)):
            return
        is_behind = before.cursor and before.cursor.is_open and cursor.position <= before.cursor.position
        follows_a_pass = before.cursor or before.consumer != Consumer.OWNER
        if is_behind or (follows_a_pass and cursor.batches <= 1 and not cursor.has_ended):
            self._begin_at(before.origin)
            self._cursor, self._start, _, shared.consumer, shared.is_rewound = before

    def _ambiguity(self) -> str | None:
        """Why the last batch given may not be the last that was trained on."""
        if self._shared.consumer == Consumer.WORKERS:
            return "DataLoader workers read this loader"
        if self._shared.consumer == Consumer.ACCELERATE and not called_by_accelerate():
            return "Accelerate reads ahead in this loader, a batch for each process at every step"
        cursor = self._cursor
        other = cursor.before.cursor if cursor and cursor.before and cursor.batches == 1 else None
        if cursor and other and other.is_open and other.position > cursor.position:
            return "two passes over this loader are open"
        return None

    def _compare_ranks(self, stage: str, /, **order: Any) -> None:
        if self._sharding.world_size > 1 and not get_worker_info():
            topic = f"{stage}/{self._start.settings['loader']}/{self._order.split}/{self._sharding.world_size}"
            require_same_order(topic, order)

    def _next_start(self) -> State:
        spent = self._start.sample and self._shared.has_ended and self._shared.consumer != Consumer.RESTORED_WORKERS
        return self._start.rewound() if spent else self._start

    def _worker(self) -> list[int] | None:
        worker = get_worker_info()
        if not worker or worker.num_workers == 1:
            return None
        return [worker.id, worker.num_workers, self._sharding.batch_size, self._sharding.world_size]

    def _set_start(self, start: State) -> None:
        self._begin_at(start)
        self._start = start
        if not get_worker_info():
            self._shared.publish(start)

    def _begin_at(self, start: State) -> None:
        origin = self._origin
        if (start.snapshot, start.shuffle, start.settings) != (origin.snapshot, origin.shuffle, origin.settings):
            snapshot = self._snapshot if start.snapshot == self._snapshot.name else self._reopen(start)
            self._opened = self._open(snapshot, start)
            self._snapshot = snapshot
        if start is not origin:
            self._samples.restore(self._offset(start) + start.sample, start.bookmarks)
        self._origin, self._cursor = start, None

    def _reach(self, stop: int) -> int:
        return stop if self._sharding.epochs is None else self._samples.reach(stop, self._sharding.epochs)

    def _read(self, samples: Samples, offset: int, position: int) -> Batch | None:
        """This rank's batch of the step at `position`."""
        sharding, size = self._sharding, self._sharding.batch_size
        if isinstance(samples, Lanes):
            batch, ids = samples.share(offset + position, offset + self._reach(sys.maxsize), sharding)
        else:
            first = position + sharding.rank * size
            if not (count := max(0, self._reach(first + size) - first)) and not samples.batched:
                return None
            batch = samples.read(offset + first, count, size)
            ids = samples.partition_ids(offset + first, count) if self._order.partition_ids else np.empty(0, np.int64)
        if batch and self._order.partition_ids:
            batch["partition_ids"] = np.pad(ids, (0, size - len(ids)), constant_values=-1)
        return batch

    def _batches(self, origin: State, cursor: _Cursor, stride: int) -> Iterator[Batch]:
        while True:
            if origin is not self._origin:
                raise UserError("the loader was moved to another state or epoch during this pass. Start a new one.")
            self._cursor, position = cursor, cursor.position
            samples = self._samples
            if cursor.batches == 1:  # Not sooner, since one rank alone may look at a batch.
                self._compare_ranks("pass", epoch=origin.epoch, sample=origin.sample, snapshot=origin.snapshot)
            if self._reach(position + 1) <= position:
                cursor.has_ended = True
                self._shared.mark_end()
                return
            batch = self._read(samples, self._offset(origin), position)
            cursor.position, cursor.batches = position + stride, cursor.batches + 1
            if batch:
                yield {name: torch.from_numpy(array) for name, array in batch.items()} if samples.batched else batch


class _Pass:
    """A `StatefulDataLoader` restores the loader and then this. Its state is for one pass; the next is whole again."""

    def __init__(self, loader: Loader, batches: Iterator[Batch]) -> None:
        self._loader, self._batches = loader, batches

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        return next(self._batches)

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self._loader._start = self._loader._earlier_start
