"""What one rank reads, and the checks that the ranks together read everything."""

import json
import os
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch.distributed as dist

from data_assets.errors import UserError
from data_assets.loading.arguments import whole_number
from data_assets.store.hashing import digest

_GRACE_SECONDS = 10.0  # For a rank that is still busy with a loader of its own to come to the common one.
_ACCELERATE_LOADERS = ("DataLoaderDispatcher.", "DataLoaderShard.")


@dataclass(frozen=True)
class Sharding:
    batch_size: int
    rank: int
    world_size: int
    epochs: int | None
    is_given: bool  # Whether the user named the world size.

    @property
    def step(self) -> int:
        """How many samples all ranks take at once."""
        return self.batch_size * self.world_size


def sharding_of(batch_size: int, rank: int | None, world_size: int | None, epochs: int | None) -> Sharding:
    (own_rank, own_world_size), is_given = _rank_and_world_size(), world_size is not None
    world_size = whole_number("world_size", own_world_size if world_size is None else world_size, 1)
    if rank is None and world_size not in (1, own_world_size):
        raise UserError(f"world_size={world_size} is not that of torch.distributed, so give rank= as well")
    rank = whole_number("rank", own_rank % world_size if rank is None else rank, 0)
    if rank >= world_size:
        raise UserError(f"rank must be below world_size, and they are {rank} and {world_size}")
    epochs = None if epochs is None else whole_number("epochs", epochs, 1)
    return Sharding(whole_number("batch_size", batch_size, 1), rank, world_size, epochs, is_given)


def _rank_and_world_size() -> tuple[int, int]:
    """This process's rank and world size. `torchrun` names them before the process group exists."""
    if dist.is_available() and dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def called_by_accelerate() -> bool:
    """Whether a data loader that Accelerate has prepared is among the callers. A forked worker inherits those.

    Accelerate tells a dataset nothing, and may reach it through wrappers. That Accelerate is in use is no sign: a
    loader that it has not prepared works as ever.
    """
    return any(
        frame.f_code.co_qualname.startswith(_ACCELERATE_LOADERS)
        and frame.f_globals["__name__"].startswith("accelerate.")
        for frame, _ in traceback.walk_stack(None)
    )


def require_single_sharding(sharding: Sharding) -> None:
    """The data must be divided among the ranks once: by the loader, or by Accelerate."""
    if _rank_and_world_size()[1] == 1:
        return
    if sharding.world_size == 1 and not sharding.is_given and not called_by_accelerate():
        raise UserError(
            "this loader was made before torch.distributed was started, so every rank would read the same batches. "
            "Make it afterwards, or give rank= and world_size=. To read everything on one rank, give world_size=1."
        )
    if sharding.world_size > 1 and called_by_accelerate():
        raise UserError(
            f"this loader gives each of {sharding.world_size} ranks its own batches, and Accelerate or Trainer would "
            "divide those again, so half of the rows or more would never be seen. Make the loader with world_size=1, "
            "or leave it out of accelerator.prepare()."
        )


def require_same_order(topic: str, order: dict[str, Any]) -> None:
    """Refuse an order if another rank has, on the same topic, one that this rank never had, and lacks this one.

    Ranks leave their orders in the process group's key-value store. That is no collective, so a rank that makes no
    loader is not waited for, and of two that differ it is the later that raises.
    """
    if not (dist.is_available() and dist.is_initialized() and dist.group.WORLD):
        return
    rank, world_size = _rank_and_world_size()
    prefix = f"data_assets/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{topic}"
    own = json.dumps(order)
    with suppress(dist.DistError):  # The rank that serves the store may have finished.
        store = dist.PrefixStore(prefix, dist.group.WORLD.get_group_store())  # type: ignore[attr-defined]
        store.set(f"{rank}/{digest(own)}", "")
        store.set(f"{rank}/latest", own)
        first = int(store.compare_set("first", "", str(rank)))
        deadline = time.monotonic() + _GRACE_SECONDS
        for peer in sorted({first, (rank - 1) % world_size, (rank + 1) % world_size}):
            while store.check([f"{peer}/latest"]) and not store.check([f"{peer}/{digest(own)}"]):
                other = store.get(f"{peer}/latest").decode()
                if store.check([f"{rank}/{digest(other)}"]):
                    break
                if time.monotonic() > deadline:
                    theirs = json.loads(other)
                    details = (f"{k} is {v!r} and {theirs.get(k)!r}" for k, v in order.items() if v != theirs.get(k))
                    raise UserError(
                        f"ranks {rank} and {peer} disagree on the order of samples, so some would be read twice and "
                        f"others never: {'; '.join(details)}. Give every rank the same arguments, epoch and state; "
                        "each still gets its own batches. For a loader that one rank reads alone, give world_size=1."
                    )
                time.sleep(0.1)
