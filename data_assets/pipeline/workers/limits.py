"""How many workers fit in this process's share of the machine, which a container's cgroup may limit."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from data_assets.pipeline.hardware import usable_cores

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
