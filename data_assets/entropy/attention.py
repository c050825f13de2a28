"""Windowed attention over packed segments, at a cost that is linear in their length.

A token sees those from `first` up to itself, where `first` is the start of its segment or of its window. Both
functions here take the positions of a whole number of blocks, and return what every layer attends with.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import BlockMask, flex_attention

BLOCK = 128
# Not cuDNN, which makes a plan for each new shape: nearly every uncompiled batch has one.
_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]

Attend = Callable[[Tensor, Tensor, Tensor], Tensor]  # Queries, keys, values and result are [tokens, heads, width].


def _first_seen(positions: Tensor, window: int) -> Tensor:
    return torch.arange(len(positions), dtype=torch.int32, device=positions.device) - positions.clamp(max=window - 1)


def banded(positions: Tensor, window: int) -> Attend:
    """For any device, uncompiled: each block of queries against the band of keys that ends with it."""
    behind = min(-(-(window - 1) // BLOCK) * BLOCK, len(positions) - BLOCK)
    queries = torch.arange(len(positions), device=positions.device).view(-1, 1, BLOCK, 1)
    keys = queries[:, :, :1] + torch.arange(-behind, BLOCK, device=positions.device)
    mask = (keys <= queries) & (keys >= _first_seen(positions, window).view_as(queries))

    def band(values: Tensor) -> Tensor:
        return functional.pad(values, (0, 0, 0, 0, behind, 0)).unfold(0, behind + BLOCK, BLOCK).transpose(2, 3)

    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        blocks = q.unflatten(0, (-1, BLOCK)).transpose(1, 2)
        with sdpa_kernel(_BACKENDS):
            result = functional.scaled_dot_product_attention(blocks, band(k), band(v), mask)
        return result.transpose(1, 2).flatten(0, 1)

    return attend


def flex(positions: Tensor, window: int) -> Attend:
    """For `torch.compile`: FlexAttention, which skips the blocks that are masked throughout."""
    return partial(_flex_attend, block_mask(positions, window))


def _flex_attend(mask: BlockMask, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    heads_first = [values.transpose(0, 1).unsqueeze(0) for values in (q, k, v)]
    result: Tensor = flex_attention(heads_first[0], heads_first[1], heads_first[2], block_mask=mask)
    return result.squeeze(0).transpose(0, 1)


def block_mask(positions: Tensor, window: int) -> BlockMask:
    """Worked out from each block's first and last query, on the device: `create_block_mask` would try every pair."""
    first = _first_seen(positions, window)
    own = torch.arange(len(first) // BLOCK, dtype=torch.int32, device=first.device).unsqueeze(1)
    slots = own.T
    # `first` never falls. So the blocks from `earliest` are seen in part, and those from `whole` up to its own in full.
    earliest = first[::BLOCK, None] // BLOCK
    whole = torch.minimum((first[BLOCK - 1 :: BLOCK, None] + BLOCK - 1) // BLOCK, own)

    def sees(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return (key <= query) & (key >= first[query])

    return BlockMask.from_kv_blocks(
        (whole - earliest + 1).view(1, 1, -1),
        torch.where(slots < whole - earliest, earliest + slots, own)[None, None].contiguous(),
        (own - whole).view(1, 1, -1),
        torch.minimum(whole + slots, own)[None, None].contiguous(),
        BLOCK_SIZE=BLOCK,
        mask_mod=sees,
        compute_q_blocks=torch.is_grad_enabled(),
    )
