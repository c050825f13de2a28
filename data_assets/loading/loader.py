"""Dealing a sequence of samples to ranks and workers, and resuming it.

Each step takes the next `batch_size * world_size` samples, and rank `r` reads the `r`th batch of them. Workers take
steps in turn, which is the order in which a `DataLoader` collects them. So one number is the whole job's position.
"""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import msgspec
import torch
from torch.utils.data import IterableDataset, get_worker_info

from data_assets.errors import UserError
from data_assets.loading.freshness import OutdatedWarning
from data_assets.loading.samples import Order, Samples
from data_assets.loading.shares import Share
from data_assets.loading.snapshot import Snapshot, input_of, load_tokenizer, reopen_snapshot
from data_assets.loading.state import FORMAT, Noticeboard, State, Use, read_state

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

Batch = dict[str, Any]


class Loader(IterableDataset[Batch]):
    """Yields whole batches, so give a `DataLoader` `batch_size=None`.

    A pass begins at the state that was loaded until one has run to its end, and from then on at the first sample.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        partitions: Sequence[str] | None,
        make_samples: Callable[[Snapshot, Order], Samples],
        order: Order,
        share: Share,
        settings: dict[str, Any],
    ) -> None:
        self._snapshot, self._partitions, self._make_samples = snapshot, partitions, make_samples
        self._order, self._share = order, share
        self._start = self._earlier_start = State(FORMAT, settings, snapshot.asset, snapshot.name)
        self._origin, self._position = self._start, 0  # Of the pass under way.
        self._opened: Samples | None = make_samples(snapshot, order)
        self._board = Noticeboard()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_opened": None}  # A spawned worker maps the files itself.

    def __len__(self) -> int:
        """How many batches a pass gives."""
        if self._share.epochs is None:
            raise TypeError("an endless loader has no len()")
        first = self._next_start().sample + (0 if self._samples.batched else self._share.rank)
        return len(range(first, self._samples.total(self._share.epochs), self._share.step))

    def __iter__(self) -> Iterator[Batch]:
        worker = get_worker_info()
        if worker and (news := self._board.news()):
            self._start = news
        if (start := self._next_start()) is not self._start:
            self._start = start
            self._board.note_rewind()
        self._begin_at(self._start)
        if self._board.use != Use.RESTORED_WORKERS or not worker:
            self._board.use = Use.WORKERS if worker else Use.OWNER
        if worker and not self._start.worker:
            self._position += worker.id * self._share.step
        stride = self._share.step * (worker.num_workers if worker else 1)
        return _Pass(self, self._batches(self._origin, self._position, stride))

    def set_epoch(self, epoch: int) -> None:
        """Start the next pass afresh, in an order of this epoch's own. A state loaded for the same epoch stands."""
        if epoch != self._start.epoch:
            self._set_start(self._start.rewound(int(epoch)))

    def state_dict(self, batches_consumed: int | None = None) -> dict[str, Any]:
        """The position after the last batch given, or after `batches_consumed` of this pass. All ranks agree on it."""
        worker = get_worker_info()
        if not worker and self._board.use == Use.RESTORED_WORKERS:
            raise UserError("this loader's workers were restored by a StatefulDataLoader, so take the state from that")
        if not worker and self._board.use == Use.WORKERS and batches_consumed is None:
            raise UserError(
                "DataLoader workers read this loader, and only your loop knows how far it has come. "
                "Call state_dict(batches_consumed=n), with n counted from the start of this pass."
            )
        if not worker and self._board.is_rewound and self._origin.sample:  # By workers, for the pass under way.
            self._begin_at(self._next_start())
        position = self._position
        if batches_consumed is not None:
            if batches_consumed < 0:
                raise UserError(f"batches_consumed cannot be {batches_consumed}")
            position = self._origin.sample + int(batches_consumed) * self._share.step
        position = max(self._reach(position), self._origin.sample)
        bookmarks = self._samples.bookmarks(position)
        state = msgspec.structs.replace(self._origin, sample=position, bookmarks=bookmarks, worker=self._worker())
        result: dict[str, Any] = msgspec.to_builtins(state)
        return result

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from a state, on the data it was taken on. Batch size, world size and `epochs` may have changed."""
        state = read_state(state_dict, self._start.settings)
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
            self._board.use = Use.RESTORED_WORKERS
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
    def _samples(self) -> Samples:
        if self._opened is None:
            self._opened = self._make_samples(self._snapshot, replace(self._order, epoch=self._origin.epoch))
            self._opened.restore(self._origin.sample, self._origin.bookmarks)
        return self._opened

    def _next_start(self) -> State:
        spent = self._start.sample and self._board.has_ended and self._board.use != Use.RESTORED_WORKERS
        return self._start.rewound(self._start.epoch) if spent else self._start

    def _worker(self) -> list[int] | None:
        worker = get_worker_info()
        if not worker or worker.num_workers == 1:
            return None
        return [worker.id, worker.num_workers, self._share.batch_size, self._share.world_size]

    def _set_start(self, start: State) -> None:
        self._begin_at(start)
        self._start = start
        if not get_worker_info():
            self._board.post(start)

    def _begin_at(self, start: State) -> None:
        if (start.snapshot, start.epoch) != (self._origin.snapshot, self._origin.epoch):
            snapshot = self._snapshot
            if start.snapshot != snapshot.name:
                snapshot = reopen_snapshot(snapshot.store, start.asset, self._partitions, start.snapshot)
            self._opened = self._make_samples(snapshot, replace(self._order, epoch=start.epoch))
            self._snapshot = snapshot
        if start is not self._origin:
            self._samples.restore(start.sample, start.bookmarks)
        self._origin, self._position = start, start.sample

    def _reach(self, stop: int) -> int:
        return stop if self._share.epochs is None else self._samples.reach(stop, self._share.epochs)

    def _batches(self, origin: State, position: int, stride: int) -> Iterator[Batch]:
        size, offset = self._share.batch_size, self._share.rank * self._share.batch_size
        while True:
            if origin is not self._origin:
                raise UserError("the loader was moved to another state or epoch during this pass. Start a new one.")
            samples, first = self._samples, position + offset
            if self._reach(position + 1) <= position:
                self._board.note_end()
                return
            count = max(0, self._reach(first + size) - first)
            batch = samples.read(first, count, size) if count or samples.batched else None
            self._position = position = position + stride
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
