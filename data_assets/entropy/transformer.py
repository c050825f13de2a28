"""BLT's entropy model, a Llama-style decoder. This one definition trains and scores, on a GPU and on the CPU.

Its input is one packed row of tokens. The residual stream, the norms and the output stay in float32, whatever the
type of the blocks' matrices.
"""

from collections.abc import Callable, Mapping
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from data_assets.entropy.attention import Attend
from data_assets.entropy.models import Weights
from data_assets.entropy.sizes import SEGMENT, Shape
from data_assets.entropy.tokens import VOCAB_SIZE

# The fused matrices, and the stored ones that each is stacked from.
_STACKED = {
    # Values first: torch's compiled FlexAttention for the CPU ignores the offset of a view.
    "vqk": ("attention.wv", "attention.wq", "attention.wk"),
    "out": ("attention.wo",),
    "gate_up": ("feed_forward.w1", "feed_forward.w3"),
    "down": ("feed_forward.w2",),
}
MATRICES = tuple(_STACKED)


class Block(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.heads = shape.heads
        self.attention_norm = nn.RMSNorm(shape.dim, shape.norm_eps)
        self.vqk = nn.Linear(shape.dim, 3 * shape.dim, bias=False)
        self.out = nn.Linear(shape.dim, shape.dim, bias=False)
        self.ffn_norm = nn.RMSNorm(shape.dim, shape.norm_eps)
        self.gate_up = nn.Linear(shape.dim, 2 * shape.ffn_dim, bias=False)
        self.down = nn.Linear(shape.ffn_dim, shape.dim, bias=False)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, attend: Attend, dtype: torch.dtype) -> Tensor:
        v, q, k = self.vqk(self.attention_norm(x).to(dtype)).unflatten(1, (3, self.heads, -1)).unbind(1)
        x = x + self.out(attend(_rotate(q, cos, sin), _rotate(k, cos, sin), v).flatten(1))
        gate, up = self.gate_up(self.ffn_norm(x).to(dtype)).chunk(2, 1)
        result: Tensor = x + self.down(functional.silu(gate) * up)
        return result


def _rotate(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    halves = heads.unflatten(2, (2, -1))
    return torch.addcmul(halves * cos, halves.flip(2), sin).to(heads.dtype).flatten(2)


RunBlock = Callable[[Block, Tensor, Tensor, Tensor, Attend, torch.dtype], Tensor]


def plain_block(block: Block, x: Tensor, cos: Tensor, sin: Tensor, attend: Attend, dtype: torch.dtype) -> Tensor:
    return block.forward(x, cos, sin, attend, dtype)


def compiled_block() -> RunBlock:
    """The weights are the graph's inputs, so one trace serves every layer."""
    return torch.compile(plain_block, dynamic=False, fullgraph=True)


class Transformer(nn.Module):
    angles: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.tok_embeddings = nn.Embedding(VOCAB_SIZE, shape.dim)
        self.layers = nn.ModuleList(Block(shape) for _ in range(shape.layers))
        self.norm = nn.RMSNorm(shape.dim, shape.norm_eps)
        self.output = nn.Linear(shape.dim, VOCAB_SIZE, bias=False)
        rates = 1 / shape.rope_theta ** (torch.arange(0, shape.head_dim, 2) / shape.head_dim)
        angles = torch.outer(torch.arange(SEGMENT), rates)[:, None, None]
        cos, sin = angles.cos(), angles.sin()
        self.register_buffer("angles", torch.stack([torch.cat([cos, cos], 2), torch.cat([-sin, sin], 2)]), False)

    def forward(
        self, tokens: Tensor, positions: Tensor, attend: Attend, dtype: torch.dtype, run_block: RunBlock = plain_block
    ) -> Tensor:
        """The logits for the token after each."""
        logits: Tensor = self.output(self.hidden(tokens, positions, attend, dtype, run_block))
        return logits.float()

    def hidden(
        self, tokens: Tensor, positions: Tensor, attend: Attend, dtype: torch.dtype, run_block: RunBlock
    ) -> Tensor:
        """What the output matrix is applied to."""
        x = self.tok_embeddings(tokens)
        cos, sin = self.angles[:, positions]
        for block in self.layers:
            x = run_block(cast(Block, block), x, cos, sin, attend, dtype)
        normed: Tensor = self.norm(x)
        return normed

    def stored(self) -> dict[str, Tensor]:
        """The weights under the names, and in the layout, of the released model."""
        weights = {}
        for key, tensor in self.state_dict().items():
            names = _stored_names(key)
            for name, matrix in zip(names, tensor.chunk(len(names)), strict=True):
                weights[name] = self._reorder(name, matrix, (2, -1))
        return weights

    def load_stored(self, weights: Mapping[str, Tensor]) -> None:
        self.load_state_dict(
            {
                key: torch.cat([self._reorder(name, weights[name], (-1, 2)) for name in _stored_names(key)])
                for key in self.state_dict()
            }
        )

    def _reorder(self, name: str, matrix: Tensor, head: tuple[int, int]) -> Tensor:
        """RoPE turns adjacent pairs. Here a head holds the pairs' first members, then their second: loads stay wide."""
        if not name.endswith(("wq.weight", "wk.weight")):
            return matrix
        return torch.unflatten(matrix, 0, (self.shape.heads, *head)).transpose(1, 2).flatten(0, 2)


def as_arrays(weights: Mapping[str, Tensor]) -> Weights:
    return {name: tensor.detach().to("cpu", torch.float32).contiguous().numpy() for name, tensor in weights.items()}


def _stored_names(key: str) -> list[str]:
    *layer, module, _ = key.split(".")
    return [".".join([*layer, name, "weight"]) for name in _STACKED.get(module, (module,))]
