"""Whether torch can use a GPU. It also lists cards that its driver is too old for, or that it has no kernels for.

As a script, this exits with the reason why the first visible GPU is unusable, so that the caller need not load torch.
"""

import sys


def gpu_error(device: str = "cuda") -> str | None:
    """What goes wrong in one real operation. A card that is only full is usable."""
    import torch

    try:
        ones = torch.ones(8, 8, device=device)
        total = float((ones @ ones).sum())
    except (RuntimeError, AssertionError) as error:  # A CPU build asserts.
        return None if is_out_of_memory(error) else str(error).strip().partition("\n")[0] or type(error).__name__
    return None if total == 8**3 else "it gave a wrong matrix product"


def is_out_of_memory(error: BaseException) -> bool:
    """Only torch's own allocator raises `OutOfMemoryError`. The driver and cuBLAS say it in words."""
    import torch

    cause = getattr(error, "inner_exception", error)  # The compiler wraps errors.
    signs = ("CUDA error: out of memory", "_STATUS_ALLOC_FAILED")
    return isinstance(cause, torch.OutOfMemoryError) or any(sign in str(cause) for sign in signs)


if __name__ == "__main__":
    sys.exit(gpu_error())
