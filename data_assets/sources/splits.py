"""Which split each file belongs to, going by its path inside the source."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from data_assets.errors import UserError
from data_assets.sources.formats import format_of
from data_assets.sources.globs import Globs

TRAIN = "train"
_USUAL_NAMES = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "validation"),
    **dict.fromkeys(["test", "testing", "eval", "evaluation"], "test"),
}
_USUAL = re.compile(rf"(?<![^\W\d_])(?:{'|'.join(_USUAL_NAMES)})(?![^\W\d_])")
_ADVICE = (
    'Give each split its globs, such as `splits: {train: "**"}` for all files, or leave the file out with `exclude`.'
)


def usual_splits(path: str) -> set[str]:
    """Those that a word of the path names."""
    return {_USUAL_NAMES[word] for word in _USUAL.findall(path.lower())}


def saved_splits(root: Path, paths: Iterable[str]) -> dict[str, str]:
    """Of the files of a `DatasetDict` that `save_to_disk` wrote: a folder for each split, whatever its name."""
    folders = {path: Path(path).parent for path in paths if path.endswith(".arrow") and "/" in path}
    return {path: at.name for path, at in folders.items() if (root / at.parent / "dataset_dict.json").exists()}


class Splitter:
    def __init__(self, globs: Mapping[str, Sequence[str]], whole_files: bool, by_folder: bool) -> None:
        self._globs = {split: Globs(patterns, folders=True) for split, patterns in globs.items()}
        self._whole_files, self._by_folder = whole_files, by_folder

    def of_files(self, paths: Sequence[str]) -> list[str]:
        """The split of each of a partition's files, or none for an archive that leaves it to its members."""
        if self._whole_files and not self._globs:  # A repository's `test` folder is training data.
            return [TRAIN] * len(paths)
        matches = list(map(self._matches, paths))
        formats = list(map(format_of, paths))
        # A word in one essay's title says nothing, so text files have usual splits only if they all do.
        named = all(matches) or any(found and each.kind != "text" for found, each in zip(matches, formats, strict=True))
        splits = []
        for path, found, each in zip(paths, matches, formats, strict=True):
            if each.is_archive and len(found) != 1:
                splits.append("")
            else:
                splits.append(_only(path, found) if self._globs or named else TRAIN)
        return splits

    def of_member(self, archive: str, member: str) -> str | None:
        """None where no rule speaks: that is `train`, unless other members are named for their splits."""
        path = f"{archive}/{member}"
        if self._globs:
            return _only(path, self._matches(path) | self._matches_globs(member))
        found = usual_splits(member) if format_of(member).holds_records else None
        return _only(path, found) if found else None

    def _matches(self, path: str) -> set[str]:
        inside = path.partition("/")[2] if self._by_folder and "/" in path else path
        return self._matches_globs(path) | self._matches_globs(inside) if self._globs else usual_splits(inside)

    def _matches_globs(self, path: str) -> set[str]:
        return {split for split, globs in self._globs.items() if globs.match(path)}


def _only(path: str, found: set[str]) -> str:
    if len(found) > 1:
        raise UserError(f"{path} matches more than one split: {', '.join(sorted(found))}. {_ADVICE}")
    if not found:
        raise in_no_split(path)
    return next(iter(found))


def in_no_split(path: str) -> UserError:
    return UserError(
        f"{path} matches no split. The source has splits, from `splits` or from words such as train, dev or test in "
        f"other files' paths. {_ADVICE} If this is a folder of code, set `files`."
    )
