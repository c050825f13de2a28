"""Matrix products in 8-bit floats, with a scale for each token, so that none depends on its neighbours."""

import torch
from torch import Tensor, nn

_FP8 = torch.float8_e4m3fn
_LARGEST = torch.finfo(_FP8).max


class Fp8Linear(nn.Module):
    weight: Tensor
    scale: Tensor

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        narrow, scale = _quantize(weight.detach())
        self.register_buffer("weight", narrow)
        self.register_buffer("scale", scale.view(1, -1))

    def forward(self, x: Tensor) -> Tensor:
        narrow, scale = _quantize(x)
        return torch._scaled_mm(narrow, self.weight.T, scale, self.scale, out_dtype=x.dtype, use_fast_accum=True)


def _quantize(rows: Tensor) -> tuple[Tensor, Tensor]:
    scale = rows.abs().amax(1, keepdim=True).float().clamp(min=1e-12) / _LARGEST
    return (rows / scale).clamp(-_LARGEST, _LARGEST).to(_FP8), scale
