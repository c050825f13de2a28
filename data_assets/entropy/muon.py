"""Muon: momentum, with each matrix's update made nearly orthogonal by a Newton-Schulz iteration.

`torch.optim.Muon` iterates in bf16, which most processors and older cards only emulate.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.95
_ITERATIONS = 5
_POLYNOMIAL = (3.4445, -4.7750, 2.0315)  # As in `torch.optim.Muon`.
_ADAM_RMS = 0.2  # Updates are scaled to the size of AdamW's, so that one learning rate serves both.


class Muon(torch.optim.Optimizer):
    def __init__(self, matrices: Iterable[Tensor], lr: float, weight_decay: float, dtype: torch.dtype) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay})
        self._dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape: dict[torch.Size, list[Tensor]] = {}
            for matrix in group["params"]:
                by_shape.setdefault(matrix.shape, []).append(matrix)
            for shape, matrices in by_shape.items():  # Every layer's at once, which saves a GPU many small launches.
                gradients = torch.stack([matrix.grad for matrix in matrices if matrix.grad is not None])
                momentum = self.state[matrices[0]].setdefault("momentum", torch.zeros_like(gradients))
                updates = self._orthogonalize(gradients.lerp(momentum.lerp_(gradients, 1 - _MOMENTUM), _MOMENTUM))
                for matrix, update in zip(matrices, updates, strict=True):
                    matrix.mul_(1 - group["lr"] * group["weight_decay"])
                    matrix.sub_(update, alpha=group["lr"] * _ADAM_RMS * max(shape) ** 0.5)

    def _orthogonalize(self, matrices: Tensor) -> Tensor:
        if matrices.shape[1] > matrices.shape[2]:
            return self._orthogonalize(matrices.mT).mT
        x: Tensor = (matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)).to(self._dtype)
        a, b, c = _POLYNOMIAL
        for _ in range(_ITERATIONS):
            gram = x @ x.mT
            x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
        return x
