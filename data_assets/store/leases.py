"""A reader's claim on the manifests it has open, so that `gc` leaves them and their inputs alone however old."""

import fcntl
import os
import resource
import weakref
from collections.abc import Iterable
from pathlib import Path


class Lease:
    """Holds until it is garbage or the process ends. It needs no write access, and is taken anew when unpickled."""

    def __init__(self, manifest_paths: Iterable[Path]) -> None:
        self._paths = list(manifest_paths)
        _make_room_for(len(self._paths))
        for path in self._paths:
            descriptor = os.open(path, os.O_RDONLY)
            weakref.finalize(self, os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_SH)

    def __reduce__(self) -> tuple[type["Lease"], tuple[list[Path]]]:
        return Lease, (self._paths,)


def _make_room_for(descriptors: int) -> None:
    """Each manifest takes one, and a thousand partitions would use up the usual allowance."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 < soft < (wanted := 1024 + 4 * descriptors):
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))


def is_leased(manifest_path: Path) -> bool:
    with manifest_path.open("r+b") as stream:
        try:
            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
