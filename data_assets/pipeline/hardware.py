"""What this machine has, found without importing torch."""

import ctypes
import os
from functools import cache
from importlib import metadata

from data_assets.errors import UserError

# Libraries read these when first imported. Work is spread over processes, so each keeps to one thread.
ONE_THREAD = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS", "RAYON_NUM_THREADS", "FASTOKENS_BPE_THREADS"], "1"
)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def visible_gpus() -> list[str]:
    """For each GPU that torch could use, the value of `CUDA_VISIBLE_DEVICES` that selects it."""
    count = ctypes.c_int(0)
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return []
    if metadata.version("torch").endswith("+cpu") or driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return []
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[: count.value] if named else [str(index) for index in range(count.value)]


def gpus_to_use(asked: int | None, present: int, place: str) -> int:
    if asked and asked > present:
        raise UserError(f"compute.gpus is {asked}, but {place} has {present or 'none'}.")
    return present if asked is None else asked
