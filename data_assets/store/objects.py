"""Data files, named by their content and never changed."""

import os
import re
import shutil
import uuid
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from data_assets.errors import TransientError, UserError
from data_assets.store.durable import sync, write_atomically
from data_assets.store.hashing import digest, hash_file

_OBJECT_NAME = re.compile(r"[0-9a-f]{32}(\.[^.]+)?")
_intact: set[int] = set()  # What this process has written or hashed, for as long as the file system shows no change.


class File(msgspec.Struct, frozen=True, gc=False):
    """An object: a file or, with no suffix, a flat folder such as a tokenizer's."""

    hash: str
    suffix: str
    size: int

    @property
    def name(self) -> str:
        return self.hash + self.suffix


def describe(path: Path) -> File:
    if path.is_dir():
        return File(digest({name: hash_file(path / name) for name in members(path)}), "", _size(str(path), ""))
    return File(hash_file(path), path.suffix, path.stat().st_size)


def _size(path: str, suffix: str) -> int:
    if suffix:
        return os.stat(path).st_size
    return sum(os.stat(f"{path}/{member}").st_size for member in members(path))


def members(folder: str | Path) -> list[str]:
    """Hidden files, which file browsers leave behind, are not damage."""
    return [name for name in os.listdir(folder) if not name.startswith(".")]


def _stamps(path: Path) -> int:
    statuses = (each.stat() for each in (path, *path.glob("*")))
    return hash((path, *((each.st_ino, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in statuses)))


def _has_its_hash(path: Path) -> bool:
    if (stamps := _stamps(path)) not in _intact and describe(path).name == path.name:
        _intact.add(stamps)
    return stamps in _intact


@dataclass(frozen=True)
class Objects:
    folder: Path
    scratch: Path
    damage: Path  # `verify` leaves a marker here for each object whose content is wrong.

    def path(self, file: File) -> Path:
        return self.folder / file.hash[:2] / file.name

    def paths(self) -> Iterator[Path]:
        for path in self.folder.glob("*/*"):
            if _OBJECT_NAME.fullmatch(path.name) and path.parent.name == path.name[:2]:
                yield path

    def holds(self, file: File) -> bool:
        """Whether the object is there, at its size, and not known to be damaged. It is not read."""
        try:  # Strings, not paths: planning asks this of every file in the store.
            intact = _size(f"{self.folder}/{file.hash[:2]}/{file.name}", file.suffix) == file.size
        except FileNotFoundError:
            return False
        return intact and not os.access(f"{self.damage}/{file.name}", os.F_OK)

    def present(self, file: File) -> Path:
        """The object's path, for readers, who cannot wait for it to be hashed."""
        if not self.holds(file):
            raise UserError(f"{self.path(file)} is missing or damaged. Run `data-assets build` to repair it.")
        return self.path(file)

    def require(self, files: Collection[File]) -> None:
        """As `present`, for all that a reader is going to open."""
        for file in files:
            self.present(file)

    @contextmanager
    def briefly(self) -> Iterator[None]:
        """The objects that are first opened in this block are not needed after it. That matters to a cache."""
        yield

    def verified(self, file: File) -> Path:
        """The object's path, once it is known to be intact: work on an altered one would outlive its repair."""
        if not _has_its_hash(path := self.path(file)):
            with suppress(OSError):  # `push` also reads from a read-only store.
                self.mark(file.name, damaged=True)
            raise TransientError(f"{path} has been altered. Run `data-assets verify`, and then build again.")
        return path

    def mark(self, name: str, *, damaged: bool) -> None:
        if damaged:
            write_atomically(self.damage / name, b"")
        else:
            (self.damage / name).unlink(missing_ok=True)

    def write(self, suffix: str, writer: Callable[[Path], object]) -> File:
        """Let `writer` fill a fresh path, and keep the result. With no suffix, the path is an empty folder."""
        draft = self.scratch / f"draft-{uuid.uuid4().hex}{suffix}"
        (self.scratch if suffix else draft).mkdir(parents=True, exist_ok=True)
        try:
            writer(draft)
            return self.add(draft)
        finally:
            draft.unlink(missing_ok=True) if suffix else shutil.rmtree(draft)

    def add(self, draft: Path) -> File:
        """Move a finished file or folder in from the store's own file system. A name never precedes its content."""
        sources = list(draft.iterdir()) if draft.is_dir() else [draft]
        with ThreadPoolExecutor(1) as disk:
            syncs = disk.map(sync, sources)
            file = describe(draft)  # While the disk is at work.
            list(syncs)
        for source in sources:
            destination = self.path(file) if file.suffix else self.path(file) / source.name
            destination.parent.mkdir(parents=True, exist_ok=True)
            source.replace(destination)
        self.mark(file.name, damaged=False)
        _intact.add(_stamps(self.path(file)))
        return file

    def sync_names(self, files: Collection[File]) -> None:
        """Make the names of these objects survive a power cut, before anything durable refers to them."""
        folders = {self.folder / prefix for prefix in {file.hash[:2] for file in files}}
        folders |= {self.path(file) for file in files if not file.suffix}
        for folder in [*folders, self.folder, self.folder.parent] if files else ():
            sync(folder)
