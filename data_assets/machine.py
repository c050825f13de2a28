"""What this machine has, found without importing torch, and the settings of the product's own processes."""

import ctypes
import gc
import math
import os
import subprocess
import sys
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from data_assets import gpu_probe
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
            [sys.executable, "-P", gpu_probe.__file__],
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


WORKER_BYTES = 1 << 30  # What one may need for a full chunk, with its share of the build's own process.


def default_workers(system: Path = Path("/")) -> int:
    limits = [usable_cores(), os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // WORKER_BYTES]
    for folder in _cgroups(system):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # No such file, or "max".
                quota, period = (int(word) for name in names for word in (folder / name).read_text().split())
                limits += [math.ceil(quota / period)] if quota > 0 else []
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):
                limits.append(int((folder / name).read_text()) // WORKER_BYTES)
    return max(min(limits), 1)


def _cgroups(system: Path) -> Iterator[Path]:
    """The folders of this process's groups, of version 1 or 2, and of those above them."""
    with suppress(OSError):
        for line in (system / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            inside = Path(group.lstrip("/"))
            yield from (system / "sys/fs/cgroup" / controllers / folder for folder in (inside, *inside.parents))


_ALLOCATIONS_PER_COLLECTION = 50_000


def collect_garbage_rarely() -> None:
    """Imports and the decoding of small records make many objects and no cycles, so searching them is wasted."""
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)


def silence_telemetry() -> None:
    os.environ.update(
        DAGSTER_DISABLE_TELEMETRY="1",
        HF_HUB_DISABLE_TELEMETRY="1",
        HF_UPDATE_DOWNLOAD_COUNTS="0",
        RAY_USAGE_STATS_ENABLED="0",
    )
