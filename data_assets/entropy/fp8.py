"""Matrix products in 8-bit floats, with a scale for each token, so that none depends on its neighbours."""

import torch
from torch import Tensor, nn
from torch.nn import functional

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
        if not x.is_cuda:  # The same rounding, for tests: on the CPU, torch has no product with a scale for each row.
            return (narrow.float() @ self.weight.T.float() * scale * self.scale).to(x.dtype)
        product: Tensor = _scaled_product(narrow, self.weight.T, scale, self.scale, x.dtype)
        return product


# In torch 2.11, Dynamo cannot trace `scaled_mm` itself.
@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _scaled_product(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor, dtype: torch.dtype) -> Tensor:
    rows = functional.ScalingType.RowWise
    return functional.scaled_mm(a, b, a_scale, rows, b_scale, rows, output_dtype=dtype, use_fast_accum=True)


def _quantize(rows: Tensor) -> tuple[Tensor, Tensor]:
    scale = rows.abs().amax(1, keepdim=True).float().clamp(min=1e-12) / _LARGEST
    return (rows / scale).clamp(-_LARGEST, _LARGEST).to(_FP8), scale
