"""Which files a local source holds."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from data_assets.errors import UserError
from data_assets.sources import gitignore
from data_assets.sources.formats import format_of
from data_assets.sources.globs import has_wildcards
from data_assets.sources.picking import Picker, nothing_to_read
from data_assets.store.fingerprints import Stamp, stamp
from data_assets.store.layout import MARKER_NAME

# Chooses among the source's top folders by name. The empty name stands for the files that lie in none.
Tops = Callable[[str], bool]


@dataclass(frozen=True)
class Listing:
    root: Path
    stamps: dict[str, Stamp]  # By path inside the source, in order.
    left_out: dict[str, int]  # By reason. A folder that was not entered counts as one.


def source_root(location: Path) -> Path:
    """The folder that paths inside the source start at: for a glob, the last one before any wildcard."""
    return next(folder for folder in (location, *location.parents) if folder.is_dir())


class LocalSource:
    def __init__(self, location: Path, files: Sequence[str] = (), exclude: Sequence[str] = ()) -> None:
        root = source_root(location)
        self._location, self._files, self._root = location, files, root.resolve()
        self._is_file = location.is_file()
        within = "" if self._is_file or location == root else str(location.relative_to(root))
        if within and not has_wildcards(within):
            raise UserError(
                f"{location} is not a file or folder" if location.exists() else f"{location} does not exist"
            )
        self._picker = Picker(files, exclude, within)
        # Data is usually kept out of Git, so only code follows `.gitignore`.
        self._ignores = gitignore.inherited(self._root) if files else ()

    def listing(self, tops: Tops = lambda _: True) -> Listing:
        left_out: Counter[str] = Counter()
        if not self._is_file:
            stamps = {path: stamp(entry.stat()) for path, entry in self._walk(tops, left_out)}
        elif self._files or format_of(self._location.name).kind:
            stamps = {self._location.name: stamp(self._location.stat())}
        else:
            stamps = {}
        if not stamps:
            raise nothing_to_read(str(self._location), self._files, left_out)
        try:
            "".join(stamps).encode()
        except UnicodeEncodeError:
            name = next(path for path in stamps if path != path.encode(errors="replace").decode())
            raise UserError(f"the name {os.fsencode(name)!r} is not UTF-8. Rename the file, or `exclude` it.") from None
        return Listing(self._root, {path: stamps[path] for path in sorted(stamps)}, dict(left_out))

    def top_folders(self) -> list[str]:
        """Those with a file to read, each searched only as far as its first."""
        if self._is_file:
            raise UserError(f"`partition_by_folder` needs a folder, and {self._location} is a file")
        with os.scandir(self._root) as entries:
            folders = sorted(entry.name for entry in entries if entry.is_dir())
        return [name for name in ["", *folders] if self._has_files(name)]

    def _has_files(self, top: str) -> bool:
        try:
            return any(self._walk(top.__eq__, Counter()))
        except OSError:  # Its partition then fails by name.
            return True

    def _walk(self, tops: Tops, left_out: Counter[str]) -> Iterator[tuple[str, os.DirEntry[str]]]:
        picker, is_code = self._picker, bool(self._files)
        waiting = [(str(self._root), "", self._ignores)]
        while waiting:
            folder, prefix, ignores = waiting.pop()
            with os.scandir(folder) as listed:
                entries = {entry.name: entry for entry in listed}
            if MARKER_NAME in entries or (prefix and "pyvenv.cfg" in entries):
                left_out["store" if MARKER_NAME in entries else "virtual environment"] += 1
                continue
            if is_code and ".gitignore" in entries:
                ignores = gitignore.with_folder(ignores, folder)
            for name, entry in entries.items():
                path, is_folder = prefix + name, entry.is_dir()
                if not prefix and not tops(name if is_folder else ""):
                    continue
                if reason := picker.folder(path, name) if is_folder else picker.file(path, name):
                    left_out[reason] += 1
                elif ignores and gitignore.is_ignored(ignores, entry.path + "/" * is_folder, name):
                    left_out["ignored by Git"] += 1
                # A link in a repository could lead to any file of this machine.
                elif entry.is_symlink() and (is_code or (is_folder and _leads_back(entry.path))):
                    left_out["link"] += 1
                elif is_folder:
                    waiting.append((entry.path, f"{path}/", ignores))
                elif entry.is_file() or entry.is_symlink():  # A broken link to data is an error, once it is opened.
                    yield path, entry
                else:
                    left_out["not a file"] += 1


def _leads_back(link: str) -> bool:
    target = Path(link).resolve()
    return any(folder.resolve().is_relative_to(target) for folder in Path(link).parents)
