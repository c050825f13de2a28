"""A pushed store behind a URL. Its objects are fetched when they are asked for, verified, and kept in a cache."""

import math
import mmap
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Self

from data_assets.errors import UserError
from data_assets.store.bucket import CONNECTIONS, Bucket, MismatchError, Result
from data_assets.store.cache import Cache, Pin
from data_assets.store.copies import LATEST_NAME, CopiedManifests, CopiedObjects, absent
from data_assets.store.hashing import digest, hash_bytes
from data_assets.store.layout import MARKER_NAME, Store, is_copy
from data_assets.store.objects import File, describe
from data_assets.store.releases import Release, ReleasedRefs, no_release, release_path
from data_assets.store.snapshots import make_room_for

_OPEN_BLOCKS = 16_384
_SMALL_BYTES = 1 << 16


def object_name(file: File) -> str:
    """From the store's root."""
    return f"objects/{file.hash[:2]}/{file.name}"


class _Process:
    """Threads and locks, which neither a fork nor a pickle can hand on."""

    def __init__(self) -> None:
        self.id = os.getpid()
        self.threads, self.bulk_threads = (ThreadPoolExecutor(CONNECTIONS // 2) for _ in range(2))
        make_room_for(_OPEN_BLOCKS)
        self.pins: dict[File, Pin] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _Process, ()


@dataclass(frozen=True)
class RemoteObjects(CopiedObjects):
    bucket: Bucket
    cache: Cache
    folders: Mapping[str, list[str]]
    _processes: list[_Process] = field(default_factory=lambda: [_Process()], compare=False)

    @property
    def _process(self) -> _Process:
        if self._processes[-1].id != os.getpid():
            self._processes.append(_Process())
        return self._processes[-1]

    @property
    def threads(self) -> ThreadPoolExecutor:
        return self._process.threads

    @property
    def bulk_threads(self) -> ThreadPoolExecutor:
        """For whole files, behind which small requests should not have to wait."""
        return self._process.bulk_threads

    def path(self, file: File) -> Path:
        """The whole object, which stays in the cache for as long as this store is open."""
        if not (pin := self._process.pins.get(file) or self._fetch(file)):
            raise UserError(
                f"this needs more files at once than the cache's {self.cache.limit / 1e9:g} GB hold. Raise cache_gb."
            )
        return self._process.pins.setdefault(file, pin).path

    def present(self, file: File) -> Path:
        return self.path(file)

    def require(self, files: Collection[File]) -> None:
        if (size := sum(file.size for file in {*files, *self._process.pins})) > self.cache.limit:
            raise UserError(
                f"this needs {size / 1e9:.3g} GB of files at once, and the cache holds {self.cache.limit / 1e9:g} GB. "
                'Raise cache_gb, or read less. Only the loaders with shuffle="block" can read more than it holds.'
            )
        list(self.bulk_threads.map(self.path, files))

    @contextmanager
    def briefly(self) -> Iterator[None]:
        before = set(pins := self._process.pins)
        try:
            yield
        finally:
            for file in pins.keys() - before:
                del pins[file]

    def read(self, file: File) -> bytes:
        return bytes(self.read_whole(file))

    def read_whole(self, file: File) -> memoryview:
        """It stays in the cache while the view lives, or in memory if there is no room."""
        if file.size and (pin := self._fetch(file)):
            return _mapped(pin)
        return self._download(file, 0, file.size, lambda data: hash_bytes(data) == file.hash)

    def read_range(self, file: File, start: int, stop: int, is_intact: Callable[[memoryview], bool]) -> memoryview:
        """As `read_whole`, for these bytes of the object."""
        download = partial(self._download, file, start, stop, is_intact)
        pin = start < stop and self.cache.get(
            digest(file.hash, start),
            stop - start,
            ".pages",
            lambda path: path.write_bytes(download()),
            lambda pin: os.fstat(pin.descriptor).st_size == stop - start and is_intact(_mapped(pin)),
        )
        return _mapped(pin) if pin else download()

    def _download(self, file: File, start: int, stop: int, is_intact: Callable[[memoryview], bool]) -> memoryview:
        def request(system: Any, path: str) -> memoryview:
            if not is_intact(data := memoryview(system.cat_file(path, start=start, end=stop))):
                raise MismatchError
            return data

        return self._retried(file, request) if start < stop else memoryview(b"")

    def _fetch(self, file: File) -> Pin | None:
        def is_whole(path: Path) -> bool:
            return describe(path).name == file.name

        def download(system: Any, path: str, target: Path) -> None:
            if file.suffix:
                system.get_file(path, str(target))
            elif file.hash not in self.folders:
                raise FileNotFoundError(path)
            for member in () if file.suffix else self.folders[file.hash]:
                system.get_file(f"{path}/{member}", str(target / Path(member).name))
            if not is_whole(target):
                raise MismatchError

        def fill(target: Path) -> None:
            self._retried(file, lambda system, path: download(system, path, target))

        return self.cache.get(file.hash, file.size, file.suffix, fill, lambda pin: is_whole(pin.path))

    def _retried(self, file: File, request: Callable[[Any, str], Result]) -> Result:
        try:
            return self.bucket.retried(object_name(file), request)
        except (FileNotFoundError, MismatchError):
            raise absent(f"{self.bucket.location}/{object_name(file)}") from None


def _mapped(pin: Pin) -> memoryview:
    """A mapping keeps the file open, and so locked."""
    return memoryview(mmap.mmap(pin.descriptor, 0, prot=mmap.PROT_READ))


class RemoteStore(Store):
    objects: RemoteObjects
    is_remote = True

    def __init__(self, bucket: Bucket, cache: Cache, name: str | None) -> None:
        self.root, self.location, self.is_copy = cache.folder, bucket.location, True
        self.scratch = cache.folder / "scratch"
        self.release = release = _published(bucket, name)
        assert release.copy
        self.objects = RemoteObjects(self.root, self.scratch, self.root, bucket, cache, release.copy.folders)
        self.manifests, self.refs = (
            CopiedManifests(self.objects, release, partial(_all_published, bucket)),
            ReleasedRefs(self.root, release.served),
        )
        for asset, file in release.copy.manifests.items():  # Or a loader would wait for each in turn.
            if asset in release.copy.assets and file.size <= _SMALL_BYTES:
                self.objects.threads.submit(self.objects.read, file)

    def at(self, name: str | None) -> Self:
        return type(self)(self.objects.bucket, self.objects.cache, name) if name else self


def _published(bucket: Bucket, name: str | None) -> Release:
    if name is None and (latest := bucket.read(LATEST_NAME)):
        name = latest.decode(errors="replace")
    data = None if name is None else bucket.read(release_path(name))
    if data and (release := Release.decoded(data, f"{bucket.location}/releases/{name}.json")).copy:
        return release
    if not (marker := bucket.read(MARKER_NAME)) or not is_copy(marker, bucket.location):
        raise UserError(f"{bucket.location} holds no store that `data-assets push` wrote.")
    if name is None:
        raise UserError(f"no push to {bucket.location} has finished yet.")
    raise no_release(name, bucket.location, (each.removesuffix(".json") for each in bucket.names("releases")))


def _all_published(bucket: Bucket) -> list[Release]:
    names = (name.removesuffix(".json") for name in bucket.names("releases") if not name.startswith("."))
    return [_published(bucket, name) for name in names]


def open_remote(
    url: str,
    release: str | None,
    cache_dir: str | os.PathLike[str] | None,
    cache_gb: float,
    storage_options: Mapping[str, Any] | None,
) -> RemoteStore:
    if not isinstance(cache_gb, int | float) or not 0 < cache_gb < math.inf:
        raise UserError(f"cache_gb must be a number above 0, not {cache_gb!r}")
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "data_assets")
    cache = Cache(Path(cache_dir or default).expanduser().absolute() / "downloads", int(cache_gb * 1e9))
    return RemoteStore(Bucket(url, storage_options), cache, release)
