"""How a transformer runs on this machine, and what it falls back to."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from data_assets.entropy import attention
from data_assets.entropy.packing import Packed
from data_assets.entropy.sizes import SEGMENT
from data_assets.errors import TransientError, UserError
from data_assets.gpu_probe import gpu_error, is_out_of_memory

_GPU_BATCH_TOKENS = 16 * SEGMENT
_UNCOMPILED_BATCH_TOKENS = 4 * SEGMENT


@dataclass(frozen=True)
class Runtime:
    device: str = "cpu"
    dtype: torch.dtype = torch.float32  # Of the blocks' matrix products.
    compiled: bool = False  # With FlexAttention, on batches of one shape.
    batch_tokens: int = SEGMENT
    fp8: bool = False

    def send(self, packed: Packed) -> Tensor:
        """On the device, without waiting for it."""
        batch = torch.from_numpy(packed)
        return batch if self.device == "cpu" else batch.pin_memory().to(self.device, non_blocking=True)

    def attention(self, positions: Tensor, window: int) -> attention.Attend:
        return (attention.flex if self.compiled else attention.banded)(positions, window)

    def uncompiled(self) -> "Runtime":
        return replace(self, compiled=False, batch_tokens=min(self.batch_tokens, _UNCOMPILED_BATCH_TOKENS))

    def after(self, error: Exception, least_tokens: int = SEGMENT) -> "Runtime":
        """What to try next. An error that nothing would help is raised again."""
        if is_out_of_memory(error):
            if self.batch_tokens <= least_tokens:
                raise _no_room(f"even {least_tokens:,} tokens") from None
            return replace(self, batch_tokens=max(self.batch_tokens // 2, least_tokens))
        if not self.compiled:
            raise error
        # Most often the machine has no C compiler, which Triton needs. A fault of any other kind comes up again.
        reason = f"{type(error).__name__}: {error}".splitlines()[0]
        warnings.warn(f"the entropy model runs uncompiled, which is slower, after {reason}", stacklevel=2)
        return self.uncompiled()


@contextmanager
def memory_for(what: str) -> Iterator[None]:
    """For work that has no batch to halve. Memory may be free on the next try, so the error is a transient one."""
    try:
        yield
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise _no_room(what) from None
        raise


def _no_room(what: str) -> TransientError:
    return TransientError(f"the GPU has no room for {what}. Free its memory, or use a smaller model.")


@contextmanager
def tf32() -> Iterator[None]:
    """Float32 products on the tensor cores. The setting is the whole process's, so it is put back."""
    before = torch.backends.cuda.matmul.fp32_precision
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    try:
        yield
    finally:
        torch.backends.cuda.matmul.fp32_precision = before


def choose_runtime(precision: str = "auto", device: str | None = None) -> Runtime:
    """By default torch's current GPU, or else the CPU. A build gives each GPU a process of its own."""
    chosen = _default_device() if device is None else _named_device(device)
    capability = None if chosen == "cpu" else torch.cuda.get_device_capability(chosen)
    if precision == "fp8" and (capability or (0, 0)) < (8, 9):
        raise UserError("entropy: precision fp8 needs a GPU of compute capability 8.9 or more, such as an H100")
    if capability is None:
        return Runtime()
    modern = capability >= (8, 0)  # Earlier cards have no bf16, and Triton does not support them.
    dtype = torch.float32 if precision == "float32" else torch.bfloat16 if modern else torch.float16
    runtime = Runtime(chosen, dtype, True, _GPU_BATCH_TOKENS, precision == "fp8")
    return runtime if modern else runtime.uncompiled()


def _default_device() -> str:
    if not torch.cuda.is_available() and os.environ.get("CUDA_VISIBLE_DEVICES", "") in ("", "-1"):
        return "cpu"
    if error := gpu_error():
        warnings.warn(f"the entropy model runs on the CPU, because torch cannot use the GPU: {error}", stacklevel=3)
        return "cpu"
    return "cuda"


def _named_device(device: str) -> str:
    name = str(device)  # A `torch.device` will do too.
    if not (match := re.fullmatch(r"cpu|cuda(?::(\d+))?", name)):
        raise UserError(f'device must be "cpu", "cuda" or "cuda:N", not {name!r}')
    if name != "cpu" and int(match[1] or 0) >= (count := torch.cuda.device_count()):
        raise UserError(f"there is no device {name}: torch sees {count} GPUs")
    if name != "cpu" and (error := gpu_error(name)):
        raise UserError(f"torch cannot use the device {name}: {error}")
    return name
