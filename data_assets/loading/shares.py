"""What one rank reads."""

import os
from dataclasses import dataclass

import torch

from data_assets.errors import UserError
from data_assets.loading.choices import whole_number


@dataclass(frozen=True)
class Share:
    batch_size: int
    rank: int
    world_size: int
    epochs: int | None

    @property
    def step(self) -> int:
        """How many samples all ranks take at once."""
        return self.batch_size * self.world_size


def share_of(batch_size: int, rank: int | None, world_size: int | None, epochs: int | None) -> Share:
    own_rank, own_world_size = _place()
    world_size = whole_number("world_size", own_world_size if world_size is None else world_size, 1)
    if rank is None and world_size not in (1, own_world_size):
        raise UserError(f"world_size={world_size} is not that of torch.distributed, so give rank= as well")
    rank = whole_number("rank", own_rank % world_size if rank is None else rank, 0)
    if rank >= world_size:
        raise UserError(f"rank must be below world_size, and they are {rank} and {world_size}")
    epochs = None if epochs is None else whole_number("epochs", epochs, 1)
    return Share(whole_number("batch_size", batch_size, 1), rank, world_size, epochs)


def _place() -> tuple[int, int]:
    """This process's rank and world size. `torchrun` names them before the process group exists."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
