"""A loader's position as a small JSON object, and passing it to workers that are already running."""

from collections.abc import Iterable, Mapping
from enum import IntEnum
from typing import Annotated, Any

import msgspec
import numpy as np
import torch
from torch.utils.data import get_worker_info

from data_assets.errors import UserError
from data_assets.loading.phases import Phase

# Add a format with any change to the order of samples. A run keeps the format that it began with.
RESHUFFLED = 1  # Each epoch of `set_epoch` is shuffled anew.
CONTINUED = 2  # Each goes on where the one before ended, as weights need.
PHASED = 3  # A mixture's. It lists its phases, and `set_epoch` shuffles anew.

_Count = Annotated[int, msgspec.Meta(ge=0)]
_MESSAGE_BYTES = 1 << 16
_MOST_WORKERS = 1024


class State(msgspec.Struct, frozen=True):
    format: int
    settings: dict[str, Any]  # All that decides the order. Partitions and weights are there as digests.
    asset: str
    snapshot: str
    epoch: _Count = 0
    sample: _Count = 0  # How many samples all ranks together have taken.
    bookmarks: str = ""
    # In the state of one worker among several: its id, their number, the batch size and the world size.
    worker: list[int] | None = None
    skipped_epochs: _Count = 0  # Those of earlier passes, if this one goes on from them.
    phases: list[Phase] | msgspec.UnsetType = msgspec.UNSET
    release: str | msgspec.UnsetType = msgspec.UNSET  # The one that is being read, if any is.

    @property
    def shuffle(self) -> int:
        """Which shuffle of the data this pass reads."""
        return 0 if self.skipped_epochs else self.epoch

    def rewound(self, **changes: Any) -> "State":
        return msgspec.structs.replace(self, **{"sample": 0, "bookmarks": "", "worker": None} | changes)


def read_state(given: Mapping[str, Any], settings: Mapping[str, Any], derived: Iterable[str]) -> State:
    """It must have these settings, but may have any size for those that are `derived` from the data."""
    try:
        state = msgspec.convert(given, State)
    except msgspec.ValidationError as error:
        raise UserError(f"this is not the state of a data-assets loader: {error}") from None
    if state.format not in (RESHUFFLED, CONTINUED, PHASED):
        raise UserError(f"this state has format {state.format}, and this release knows formats up to {PHASED}")
    if (state.format == PHASED) != bool(state.phases):
        raise UserError(f"this is not the state of a data-assets loader: its phases do not suit format {state.format}")
    settings, taken = {"mixture": None, "shuffle": "full", **settings}, {"shuffle": "full", **state.settings}
    settings |= {name: size for name in derived if isinstance(size := taken.get(name), int) and size > 0}
    different = [name for name in settings if taken.get(name) != settings[name]]
    if different:
        details = (
            f"other {name}"
            if name in ("partitions", "weights")
            else f"{name}={taken.get(name)!r}, not {settings[name]!r}"
            for name in [name for name in ("loader", "mixture") if name in different][:1] or different
        )
        raise UserError(f"this state was taken with {'; '.join(details)}. Make the loader as it was made then.")
    return state


class Consumer(IntEnum):
    """Who reads a loader's batches."""

    OWNER = 0
    WORKERS = 1
    RESTORED_WORKERS = 2  # Each has loaded a state that the owner has not seen.
    ACCELERATE = 3  # It reads a step ahead, and by default on one rank for all.


class SharedState:
    """Memory that a loader shares with its copies in `DataLoader` workers."""

    def __init__(self) -> None:
        self._numbers = torch.zeros(3, dtype=torch.int64).share_memory_()  # Consumer; message number, size.
        self._message = torch.zeros(_MESSAGE_BYTES, dtype=torch.uint8).share_memory_()
        # Of the published start: whether a pass has left it behind, how many read it, and the pass that each has ended.
        self._passes = torch.zeros(2 + _MOST_WORKERS, dtype=torch.int64).share_memory_()
        self._seen = 0

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A worker's copy is already shared. Any other copy needs memory to share with workers of its own.
        self.__dict__ = state
        self._numbers.share_memory_()
        self._message.share_memory_()
        self._passes.share_memory_()

    @property
    def consumer(self) -> Consumer:
        return Consumer(int(self._numbers[0]))

    @consumer.setter
    def consumer(self, consumer: Consumer) -> None:
        self._numbers[0] = int(consumer)

    def mark_end(self) -> None:
        """This reader has come to the end of a pass. The workers of one pass have seeds with a common base."""
        worker = get_worker_info()
        reader, readers, name = (worker.id, worker.num_workers, worker.seed - worker.id) if worker else (0, 1, 0)
        self._passes[1], self._passes[2 + reader] = readers, name | 1

    @property
    def has_ended(self) -> bool:
        """Whether all its readers have ended one pass. No worker can find this before it has ended its own part."""
        names = self._passes[2 : 2 + int(self._passes[1])]
        return self.is_rewound or bool(len(names) and names[0] and (names == names[0]).all())

    @property
    def is_rewound(self) -> bool:
        return bool(self._passes[0])

    @is_rewound.setter
    def is_rewound(self, value: bool) -> None:
        self._passes[0] = value

    def publish(self, start: State) -> None:
        self._passes.zero_()
        data = msgspec.json.encode(start)
        self._message.numpy()[: len(data)] = np.frombuffer(data, np.uint8)
        self._seen += 1
        self._numbers.numpy()[:] = Consumer.OWNER, self._seen, len(data)

    def poll(self) -> State | None:
        """The start that the owner has published since this copy was made or last looked."""
        _, number, size = self._numbers.tolist()
        if number == self._seen:
            return None
        self._seen = number
        return msgspec.json.decode(self._message.numpy()[:size].tobytes(), type=State)
