"""Which files a local source holds."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from heapq import nsmallest
from pathlib import Path

from data_assets.errors import UserError
from data_assets.sources import gitignore
from data_assets.sources.formats import format_of
from data_assets.sources.globs import has_wildcards
from data_assets.sources.picking import Picker, nothing_to_read
from data_assets.store.fingerprints import Stamp, stamp
from data_assets.store.layout import EXPORT_RECORD_NAME, MARKER_NAME

# Chooses among the source's top folders by name. The empty name stands for the files that lie in none.
Tops = Callable[[str], bool]
# Files that show a folder to hold no source text.
_MARKS = {MARKER_NAME: "store", EXPORT_RECORD_NAME: "export", "pyvenv.cfg": "virtual environment"}
_UNEXPECTED = ("not data", "link", "not a file", "ignored by Git")
_EXAMPLES = 3


@dataclass(frozen=True)
class Listing:
    root: Path
    stamps: dict[str, Stamp]  # By path inside the source, in order.
    left_out: dict[str, list[str]]  # Paths by reason. A folder that was not entered is one.

    @property
    def left_out_counts(self) -> dict[str, int]:
        return {reason: len(paths) for reason, paths in self.left_out.items()}

    @property
    def left_out_examples(self) -> dict[str, list[str]]:
        """A few paths for each reason that a user may not expect."""
        return {
            reason: [path.encode(errors="backslashreplace").decode() for path in nsmallest(_EXAMPLES, paths)]
            for reason, paths in sorted(self.left_out.items())
            if reason in _UNEXPECTED
        }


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
        left_out: dict[str, list[str]] = defaultdict(list)
        stamps: dict[str, Stamp] = {}
        if not self._is_file:
            for found in self._walk(tops, left_out):
                stamps |= found
        elif self._files or format_of(self._location.name).kind:
            stamps = {self._location.name: stamp(self._location.stat())}
        listing = Listing(self._root, {path: stamps[path] for path in sorted(stamps)}, dict(left_out))
        if not stamps:
            raise nothing_to_read(str(self._location), self._files, listing.left_out_counts)
        try:
            "".join(stamps).encode()
        except UnicodeEncodeError:
            name = next(path for path in stamps if path != path.encode(errors="replace").decode())
            raise UserError(f"the name {os.fsencode(name)!r} is not UTF-8. Rename the file, or `exclude` it.") from None
        return listing

    def top_folders(self) -> list[str]:
        """Those with a file to read, each searched only until one is found."""
        if self._is_file:
            raise UserError(f"`partition_by_folder` needs a folder, and {self._location} is a file")
        with os.scandir(self._root) as entries:
            folders = sorted(entry.name for entry in entries if entry.is_dir())
        return [name for name in ["", *folders] if self._has_files(name)]

    def _has_files(self, top: str) -> bool:
        try:
            return any(self._walk(top.__eq__, defaultdict(list)))
        except (UserError, OSError):  # Its partition then fails by name.
            return True

    def _walk(self, tops: Tops, left_out: dict[str, list[str]]) -> Iterator[dict[str, Stamp]]:
        """The files of each folder in turn."""
        waiting = [("", self._ignores)]
        while waiting:
            prefix, ignores = waiting.pop()
            folder = os.path.join(self._root, prefix)
            with _entries(folder) as entries:
                # An export is read if it is what the source names.
                marks = _MARKS.keys() & entries.keys() if prefix else {MARKER_NAME} & entries.keys()
                if marks:
                    left_out[_MARKS[min(marks)]].append(prefix)
                    continue
                if self._files and (".gitignore" in entries or ".git" in entries):
                    ignores = gitignore.with_folder(ignores, folder)
                if not prefix:
                    entries = {name: entry for name, entry in entries.items() if tops(name if entry.is_dir() else "")}
                suspects = gitignore.suspects(ignores, folder, entries)
                stamps = {}
                for name, entry in entries.items():
                    path, is_folder = prefix + name, entry.is_dir()
                    if reason := self._picker.folder(path, name) if is_folder else self._picker.file(path, name):
                        left_out[reason].append(path)
                    elif name in suspects and gitignore.is_ignored(ignores, folder + name + "/" * is_folder):
                        left_out["ignored by Git"].append(path)
                    # A link in a repository could lead to any file of this machine.
                    elif entry.is_symlink() and (self._files or (is_folder and _leads_back(folder + name))):
                        left_out["link"].append(path)
                    elif is_folder:
                        waiting.append((f"{path}/", ignores))
                    elif entry.is_file():
                        stamps[path] = stamp(entry.stat())
                    elif entry.is_symlink():
                        raise UserError(f"{folder}{name} is a link that leads to no file")
                    else:
                        left_out["not a file"].append(path)
            yield stamps


@contextmanager
def _entries(folder: str) -> Iterator[dict[str, os.DirEntry[str]]]:
    """Through a descriptor, which spares each `stat` the way from the root."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield {entry.name: entry for entry in os.scandir(descriptor)}
    finally:
        os.close(descriptor)


def _leads_back(link: str) -> bool:
    target = Path(link).resolve()
    return any(folder.resolve().is_relative_to(target) for folder in Path(link).parents)
