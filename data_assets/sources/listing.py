"""Which files a local source holds."""

import os
import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from heapq import nsmallest
from pathlib import Path
from typing import NamedTuple

from data_assets.errors import UserError
from data_assets.sources.formats import format_of
from data_assets.sources.path_filter import SECRET, PathFilter, has_wildcards, nothing_to_read
from data_assets.store.fingerprints import Stamp, stamp
from data_assets.store.layout import EXPORT_RECORD_NAME, MARKER_NAME


@dataclass(frozen=True)
class WorkTree:
    """A repository's top folder, or a folder that has a `.gitignore` and is in no repository."""

    top: str  # With a slash at its end.

    def ignored(self, paths: Sequence[str]) -> set[str]:
        """Those of these absolute paths that a rule matches, even if they are tracked."""
        # With no index, Git has nothing to refresh, filter or fetch. `./` keeps a name from being read as an option.
        command = [f"--work-tree={self.top}", "check-ignore", "--no-index", "--stdin", "-z"]
        asked = os.fsencode("".join(f"./{path[len(self.top) :]}\0" for path in paths))
        has_git = os.path.lexists(f"{self.top}.git")
        result = _git(self.top, command, asked) if has_git else None
        if not result or b"not a git repository" in result.stderr:  # Such as a submodule that was copied out.
            options = [] if has_git else ["-c", f"core.excludesFile={os.devnull}"]
            result = _git(self.top, [*options, f"--git-dir={_empty_repository().name}", *command], asked)
        if result.returncode not in (0, 1):  # 1 says that none is ignored.
            said = " ".join(os.fsdecode(result.stderr).split())
            raise UserError(f"Git cannot tell which files of {self.top} it ignores: {said}")
        return {self.top + path[2:] for path in os.fsdecode(result.stdout).split("\0")[:-1]}


def enclosing_work_trees(root: Path) -> tuple[WorkTree, ...]:
    """The repository above `root`. Naming a folder that it ignores, such as `.venv`, sets its rules aside."""
    top = next((folder for folder in (root, *root.parents) if os.path.lexists(folder / ".git")), root)
    tree = WorkTree(os.path.join(top, ""))
    return () if top == root or tree.ignored([str(root)]) else (tree,)


@cache
def _empty_repository() -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory()
    _git(os.path.join(folder.name, ""), ["init", "--bare", "--template="])
    return folder


def _git(folder: str, arguments: list[str], stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    # Inside a Git hook, variables such as GIT_DIR speak of another repository.
    env = {name: value for name, value in os.environ.items() if name[:4] != "GIT_" or name.startswith("GIT_CONFIG_")}
    env |= {"GIT_CEILING_DIRECTORIES": str(Path(folder).parent), "GIT_FLUSH": "0", "LC_ALL": "C"}
    command = ["git", "-C", folder, "--no-pager", "-c", "core.fsmonitor=", *arguments]
    try:
        return subprocess.run(command, input=stdin, capture_output=True, env=env)
    except FileNotFoundError:
        raise UserError("Git is needed to leave out the files that it ignores, and is not installed") from None


# Chooses among the source's top folders by name. The empty name stands for the files that lie in none.
FolderFilter = Callable[[str], bool]
# Files that show a folder to hold no source text.
_MARKERS = {MARKER_NAME: "store", EXPORT_RECORD_NAME: "export", "pyvenv.cfg": "virtual environment"}
_UNEXPECTED = ("not data", "link", "not a file", "ignored by Git", SECRET, "not read by datasets")
_EXAMPLES = 3
_FOLDERS_PER_BATCH = 4096
# A key may have any name, so small files of these endings, or none, are looked into.
_KEY_ENDINGS = ("", ".txt", ".asc", ".priv", ".private", ".json", ".bak", ".old")
_KEY_BYTES = range(100, 1 << 14)
_PRIVATE_KEY = re.compile(rb'(?:\A\s*|"private_key": *")-----BEGIN [A-Z0-9 ]*PRIVATE KEY|\APuTTY-User-Key-File')


@dataclass(frozen=True)
class Listing:
    root: Path
    stamps: dict[str, Stamp]  # By path inside the source, in order.
    left_out: dict[str, list[str]]  # Paths by reason. A folder that was not entered is one.


class _Entry(NamedTuple):
    path: str
    work_trees: tuple[WorkTree, ...]  # Whose rules apply to it.
    found: Stamp | str | None  # A file's stamp, the reason to leave it out, or None for a folder.


def left_out_counts(left_out: Mapping[str, list[str]]) -> dict[str, int]:
    return {reason: len(paths) for reason, paths in left_out.items()}


def left_out_examples(left_out: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """A few paths for each reason that a user may not expect."""
    return {
        reason: [path.encode(errors="backslashreplace").decode() for path in nsmallest(_EXAMPLES, paths)]
        for reason, paths in sorted(left_out.items())
        if reason in _UNEXPECTED
    }


def source_root(location: Path) -> Path:
    """The folder that paths inside the source start at: for a glob, the last one before any wildcard."""
    return next(folder for folder in (location, *location.parents) if folder.is_dir())


class LocalSource:
    def __init__(
        self, location: Path, files: Sequence[str] = (), exclude: Sequence[str] = (), *, any_ending: bool = False
    ) -> None:
        root = source_root(location)
        self._location, self._files, self._root = location, files, root.resolve()
        self._is_file = location.is_file()
        within = "" if self._is_file or location == root else str(location.relative_to(root))
        if within and not has_wildcards(within):
            raise UserError(
                f"{location} is not a file or folder" if location.exists() else f"{location} does not exist"
            )
        self._path_filter = PathFilter(files, exclude, within, any_ending=any_ending)
        self._any_ending = any_ending or bool(files)
        # Data is usually kept out of Git, so only code follows `.gitignore`.
        self._work_trees = enclosing_work_trees(self._root) if files and not self._is_file else ()

    def listing(self, tops: FolderFilter = lambda _: True) -> Listing:
        left_out: dict[str, list[str]] = defaultdict(list)
        stamps: dict[str, Stamp] = {}
        if not self._is_file:
            for found in self._walk(tops, left_out):
                stamps |= found
        elif self._any_ending or format_of(self._location.name).kind:
            stamps = {self._location.name: stamp(self._location.stat())}
        listing = Listing(self._root, {path: stamps[path] for path in sorted(stamps)}, dict(left_out))
        if not stamps:
            raise nothing_to_read(str(self._location), self._files, left_out_counts(left_out))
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

    def would_take(self, path: str) -> bool:
        """Whether the settings take this file, and its top folder is still there, even as a link that leads nowhere."""
        return os.path.lexists(self._root / path.partition("/")[0]) and not self._path_filter.entry(path)

    def _has_files(self, top: str) -> bool:
        try:
            return any(self._walk(top.__eq__, defaultdict(list)))
        except (UserError, OSError):  # Its partition then fails by name.
            return True

    def _walk(self, tops: FolderFilter, left_out: dict[str, list[str]]) -> Iterator[dict[str, Stamp]]:
        """The files of a batch of folders at a time. Git is asked once for each, so batches start small and grow."""
        waiting, size, root = [("", self._work_trees)], 1, os.path.join(self._root, "")
        while waiting:
            batch, waiting, size = waiting[-size:], waiting[:-size], min(4 * size, _FOLDERS_PER_BATCH)
            entries = [entry for prefix, trees in batch for entry in self._scan(prefix, trees, tops, left_out)]
            asked = defaultdict(list)
            for path, trees, _ in entries:
                for tree in trees:
                    asked[tree].append(root + path)
            ignored = {path[len(root) :] for tree, paths in asked.items() for path in tree.ignored(paths)}
            stamps = {}
            for path, trees, found in entries:
                if path in ignored:
                    left_out["ignored by Git"].append(path)
                elif found is None:
                    waiting.append((f"{path}/", trees))
                elif isinstance(found, str):
                    left_out[found].append(path)
                elif self._any_ending and found[0] in _KEY_BYTES and self._is_private_key(path):
                    left_out[SECRET].append(path)
                else:
                    stamps[path] = found
            yield stamps

    def _scan(
        self, prefix: str, trees: tuple[WorkTree, ...], tops: FolderFilter, left_out: dict[str, list[str]]
    ) -> Iterator[_Entry]:
        """The entries of one folder that the settings take."""
        folder = os.path.join(self._root, prefix)
        with _entries(folder) as entries:
            # An export is read if it is what the source names.
            if markers := _MARKERS.keys() & entries.keys() if prefix else {MARKER_NAME} & entries.keys():
                left_out[_MARKERS[min(markers)]].append(prefix)
                return
            if self._files and (".git" in entries or (".gitignore" in entries and not trees)):
                trees = (*trees, WorkTree(folder))
            for name, entry in entries.items():
                path, is_folder = prefix + name, entry.is_dir()
                if not prefix and not tops(name if is_folder else ""):
                    continue
                if reason := self._path_filter.folder(path, name) if is_folder else self._path_filter.file(path, name):
                    left_out[reason].append(path)
                # A link in a repository could lead to any file of this machine.
                elif entry.is_symlink() and (self._files or (is_folder and _leads_back(folder + name))):
                    yield _Entry(path, trees, "link")
                elif is_folder or entry.is_file():
                    yield _Entry(path, trees, None if is_folder else stamp(entry.stat()))
                elif entry.is_symlink():
                    raise UserError(f"{folder}{name} is a link that leads to no file")
                else:
                    yield _Entry(path, trees, "not a file")

    def _is_private_key(self, path: str) -> bool:
        if os.path.splitext(path)[1].lower() in _KEY_ENDINGS and not self._path_filter.names(path):
            with suppress(FileNotFoundError), open(f"{self._root}/{path}", "rb", buffering=0) as stream:
                return bool(_PRIVATE_KEY.search(stream.read(512)))
        return False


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
