"""A folder of downloads with a size limit, which the processes of a machine share.

An entry is verified each time that it is opened, so one that a killed process left half written is only fetched again.
Whoever uses an entry holds a shared lock on it, and only entries with no lock are evicted, the least recently opened
first. Room is reserved before a byte is written.
"""

import fcntl
import os
import re
import shutil
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_ENTRY = re.compile(r"([0-9a-f]{32})-(\d+)(\.\w+)?")  # A hash, the size and a suffix. Nothing else is ever deleted.
_LEDGER_BYTES = 8
_HEADROOM = 0.02  # The share of the limit that an eviction frees beyond the need, since it lists the whole folder.


class Pin:
    """Keeps an entry in the cache until this is garbage, or the process ends."""

    def __init__(self, path: Path) -> None:
        self.path, self.descriptor = path, os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self.descriptor)
        fcntl.flock(self.descriptor, fcntl.LOCK_SH)


class Cache:
    def __init__(self, folder: Path, limit: int) -> None:
        self.folder, self.limit = folder, limit

    def get(
        self, key: str, size: int, suffix: str, fill: Callable[[Path], object], is_intact: Callable[[Pin], bool]
    ) -> Pin | None:
        """The entry, or None if those in use leave no room for it. With no suffix it is a folder.

        `fill` writes what it has verified into the empty file or folder.
        """
        path = self.folder / f"{key}-{size}{suffix}"
        with self._locked(key[:3]):  # So that one process fetches it, and the others wait.
            with suppress(FileNotFoundError):
                pin = Pin(path)
                if os.path.samestat(os.fstat(pin.descriptor), path.stat()) and is_intact(pin):
                    os.utime(path)
                    return pin
            with self._locked("ledger") as ledger:
                _remove(path)
                if not self._reserve(ledger, size):
                    return None
                path.touch() if suffix else path.mkdir()
                pin = Pin(path)
            fill(path)
            return pin

    def _reserve(self, ledger: int, size: int) -> bool:
        """The ledger has the bytes reserved. A crash leaves it too high, until the next eviction counts again."""
        recorded, limit = os.pread(ledger, _LEDGER_BYTES, 0), self.limit - _LEDGER_BYTES
        used = int.from_bytes(recorded) if recorded else limit
        if used + size > limit:
            used = self._evict(int(limit * (1 - _HEADROOM)) - size if size <= limit else limit)
        fits = used + size <= limit
        os.pwrite(ledger, (used + size * fits).to_bytes(_LEDGER_BYTES), 0)
        return fits

    def _evict(self, target: int) -> int:
        """Returns the bytes that remain."""
        entries = [
            (entry.stat().st_mtime_ns, entry.path, int(match[2]))
            for entry in os.scandir(self.folder)
            if (match := _ENTRY.fullmatch(entry.name))
        ]
        used = sum(size for _, _, size in entries)
        for _, path, size in sorted(entries):
            if used <= target:
                break
            with suppress(BlockingIOError), _exclusive(path, os.O_RDONLY, fcntl.LOCK_NB):
                _remove(Path(path))
                used -= size
        return used

    @contextmanager
    def _locked(self, name: str) -> Iterator[int]:
        (self.folder / "locks").mkdir(parents=True, exist_ok=True)
        with _exclusive(f"{self.folder}/locks/{name}", os.O_RDWR | os.O_CREAT) as descriptor:
            yield descriptor


@contextmanager
def _exclusive(path: str, mode: int, flags: int = 0) -> Iterator[int]:
    descriptor = os.open(path, mode, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
        yield descriptor
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # Closing would not do: a worker forked meanwhile has it open too.
        os.close(descriptor)


def _remove(path: Path) -> None:
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
