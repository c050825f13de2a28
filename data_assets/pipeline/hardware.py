"""What this machine has, found without importing torch."""

import ctypes
import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib import metadata

from data_assets.entropy import probe
from data_assets.errors import UserError

# Libraries read these when first imported. Work is spread over processes, so each keeps to one thread.
ONE_THREAD = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS", "RAYON_NUM_THREADS", "FASTOKENS_BPE_THREADS"], "1"
)
_PROBE_SECONDS = 300  # Importing torch from a network file system can take minutes.


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def visible_gpus() -> list[str]:
    """For each GPU that torch can use, the value of `CUDA_VISIBLE_DEVICES` that selects it."""
    listed = _listed_gpus()
    with ThreadPoolExecutor() as threads:
        errors = dict(zip(listed, threads.map(_probe, listed), strict=True))
    for gpu, error in errors.items():
        if error:
            warnings.warn(f"GPU {gpu} is left out, because torch cannot use it: {error}", stacklevel=2)
    return [gpu for gpu in listed if not errors[gpu]]


def _listed_gpus() -> list[str]:
    """Those that the driver has. Asking it takes no time, where a probe takes seconds."""
    count = ctypes.c_int(0)
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return []
    if metadata.version("torch").endswith("+cpu") or driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return []
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[: count.value] if named else [str(index) for index in range(count.value)]


def _probe(gpu: str) -> str | None:
    """In a process of its own, which may crash or hang, and which leaves no CUDA context behind."""
    try:
        ended = subprocess.run(
            [sys.executable, "-P", probe.__file__],
            env=os.environ | {"CUDA_VISIBLE_DEVICES": gpu},
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_PROBE_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return f"one operation took more than {_PROBE_SECONDS} s"
    if ended.returncode:
        return ended.stderr.strip().rpartition("\n")[2] or f"one operation ended with status {ended.returncode}"
    return None


def gpus_to_use(asked: int | None, present: int, place: str) -> int:
    if asked and asked > present:
        raise UserError(f"compute.gpus is {asked}, but {place} has {present or 'none'}.")
    return present if asked is None else asked
