"""The folder or URL that an export goes to.

Files are written in a hidden folder inside it, and moved into place once all are whole. `data_assets_export.json` lists
them, and only files listed there are ever replaced. It has hashes of the small ones, which a user may have edited.
"""

import io
import json
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from data_assets.errors import UserError
from data_assets.store.durable import sync, write_atomically
from data_assets.store.hashing import hash_bytes
from data_assets.store.layout import EXPORT_RECORD_NAME

_DRAFT_PREFIX = ".data-assets-draft-"
_MADE_BY = "data-assets"
_EDITABLE = (".md", ".json", ".jinja", ".metadata")
_SYNC_BYTES = 16 << 20
_SYNCING_THREADS = 4


class _SyncedFile(io.BufferedWriter):
    """Has the disk take what is written as it comes, and not all at the end."""

    def __init__(self, path: Path, start_sync: Callable[[Path], None]) -> None:
        super().__init__(io.FileIO(path, "wb"))
        self._path, self._start_sync, self._unsynced = path, start_sync, 0

    def write(self, data: Any) -> int:
        self._unsynced += (count := super().write(data))
        if self._unsynced >= _SYNC_BYTES:
            self._start_sync(self._path)
            self._unsynced = 0
        return count


class Destination:
    def __init__(self, location: str) -> None:
        try:
            self._fs, root = fsspec.core.url_to_fs(location)
            is_local = isinstance(self._fs, LocalFileSystem)
            if is_local and ".." in Path(root).parts:  # Or a trainer's settings would depend on the current folder.
                root = str(Path(root).resolve())
            self._root: str = root.rstrip("/") or "/"
            self.folder = Path(root) if is_local else None
            self._earlier_export()
        except (UserError, OSError):
            raise
        except Exception as error:  # Each file system has errors of its own, for credentials above all.
            raise UserError(f"cannot export there: {error}") from None
        self._draft = f"{self._root}/{_DRAFT_PREFIX}{uuid.uuid4().hex}"
        self.sizes: dict[str, int] = {}  # Of each file written.
        self._hashes: dict[str, list[str]] = {}
        self._disk = ThreadPoolExecutor(_SYNCING_THREADS)
        self._syncs: list[Future[None]] = []

    def url(self, name: str = "") -> str:
        """Where a file will be."""
        path = f"{self._root}/{name}".rstrip("/")
        return path if self.folder else str(self._fs.unstrip_protocol(path))

    @contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        path = f"{self._draft}/{name}"
        if self.folder:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
        with _SyncedFile(Path(path), self._start_sync) if self.folder else self._fs.open(path, "wb") as stream:
            yield stream
            self.sizes[name] = stream.tell()
        if self.folder:
            self._start_sync(Path(path))

    def _start_sync(self, path: Path) -> None:
        self._syncs.append(self._disk.submit(sync, path))

    def write(self, name: str, data: bytes) -> None:
        with self.open(name) as stream:
            stream.write(data)
        self._hashes[name] = [hash_bytes(data)]

    @contextmanager
    def publishing(self, record: dict[str, Any]) -> Iterator[None]:
        """Put what the block writes in place of the earlier export, or leave all as it was."""
        was_there = self._fs.exists(self._root)
        self._remove_drafts()
        try:
            yield
            if dict(self._files(self._draft)) != self.sizes:
                raise UserError(f"another export to {self.url()} has disturbed this one")
            for started in self._syncs:  # The system reports a failed write only once, so each is asked.
                started.result()
            earlier = self._earlier_export()
            # From here on a crash leaves files of either export, and the next one must know them as its own.
            files = sorted({*earlier, *self.sizes})
            hashes = {name: own for name in files if (own := earlier.get(name, []) + self._hashes.get(name, []))}
            self._record({"complete": False, "files": files, "hashes": hashes})
            if self.folder:
                self._move_folders(self.folder, earlier)
            else:
                self._copy_objects(earlier)
            self._record({"complete": True, **record, "files": sorted(self.sizes), "hashes": self._hashes})
        finally:
            self._disk.shutdown(cancel_futures=True)
            with suppress(OSError):
                self._remove(self._draft)
                if self.folder and not was_there:
                    self.folder.rmdir()  # Only if it is still empty.

    def _earlier_export(self) -> dict[str, list[str]]:
        """Its files, and the hashes of the small ones. Refuses a destination that holds any other, or an edited one."""
        if self._fs.isfile(self._root):
            raise UserError(f"{self.url()} is a file. Name a new or empty folder.")
        listed = set()
        with suppress(FileNotFoundError, ValueError, LookupError, TypeError):
            record = json.loads(self._fs.cat_file(f"{self._root}/{EXPORT_RECORD_NAME}"))
            listed = {EXPORT_RECORD_NAME, *record["files"]} if record["made_by"] == _MADE_BY else set()
        found = {}
        for name, _ in self._files(self._root):
            if name in listed:
                found[name] = self._require_unedited(name, record.get("hashes"))
            elif not name.startswith(_DRAFT_PREFIX):
                raise UserError(f"{self.url()} holds {name}, which no export wrote. Name a new or empty folder.")
        return {name: hashes for name, hashes in found.items() if name != EXPORT_RECORD_NAME}

    def _require_unedited(self, name: str, hashes: dict[str, list[str]] | None) -> list[str]:
        path = f"{self._root}/{name}"
        if not (name.endswith(_EDITABLE) if hashes is None else name in hashes):
            return []
        found = hash_bytes(self._fs.cat_file(path))
        if hashes is None:  # Release 0.2.0 kept none, but wrote the record last.
            edited = self._fs.modified(path) > self._fs.modified(f"{self._root}/{EXPORT_RECORD_NAME}")
        else:
            edited = found not in hashes[name]
        if edited:
            raise UserError(
                f"{self.url(name)} has been changed since it was exported, and would be replaced. "
                "Move it away and export again, or name another folder."
            )
        return [found]

    def _files(self, top: str) -> Iterator[tuple[str, int]]:
        """Names and sizes, as they are found: a folder named by mistake may be huge."""
        self._fs.invalidate_cache()
        for _, _, files in self._fs.walk(top, detail=True, on_error="raise") if self._fs.exists(top) else ():
            for info in files.values():
                if name := info["name"][len(top) + 1 :]:
                    yield name, info["size"]

    def _record(self, record: dict[str, Any]) -> None:
        data = json.dumps({"made_by": _MADE_BY} | record, indent=2).encode()
        if self.folder:
            write_atomically(self.folder / EXPORT_RECORD_NAME, data)
        else:
            self._fs.pipe_file(f"{self._root}/{EXPORT_RECORD_NAME}", data)

    def _move_folders(self, folder: Path, earlier: Iterable[str]) -> None:
        """A split's folder appears whole, in one rename."""
        draft = Path(self._draft)
        list(self._disk.map(sync, filter(Path.is_dir, draft.rglob("*"))))
        new = sorted(path.name for path in draft.iterdir())
        for name in {*new, *(name.partition("/")[0] for name in earlier)}:
            with suppress(FileNotFoundError):
                (folder / name).rename(draft / f".replaced-{name}")
        for name in new:
            (draft / name).rename(folder / name)

    def _copy_objects(self, earlier: Iterable[str]) -> None:
        for name in earlier:
            self._fs.rm_file(f"{self._root}/{name}")
        for name in self.sizes:  # In the order written, which puts an index after its data.
            self._fs.cp_file(f"{self._draft}/{name}", f"{self._root}/{name}")

    def _remove_drafts(self) -> None:
        """Those that killed exports left."""
        for name in {name.partition("/")[0] for name, _ in self._files(self._root)}:
            if name.startswith(_DRAFT_PREFIX):
                self._remove(f"{self._root}/{name}")

    def _remove(self, folder: str) -> None:
        if self.folder:
            shutil.rmtree(folder, ignore_errors=True)
            return
        for name in dict(self._files(folder)):  # One by one: `rm` would read the path as a glob.
            self._fs.rm_file(f"{folder}/{name}")
