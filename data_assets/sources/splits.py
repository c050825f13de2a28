"""Which split each file belongs to, going by its path inside the source. An archive counts as a folder.

A word such as `test` may name a split or be there by chance. Where that is in doubt, the user is asked for `splits`.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from data_assets.errors import UserError
from data_assets.sources.formats import Decoding, format_of
from data_assets.sources.path_filter import Globs

TRAIN, VALIDATION = "train", "validation"
_USUAL_NAMES = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "dev"], VALIDATION),
    **dict.fromkeys(["test", "testing", "eval", "evaluation"], "test"),
}
_USUAL = re.compile(rf"(?<![^\W\d_])(?:{'|'.join(_USUAL_NAMES)})(?![^\W\d_])")
_WORD = re.compile(r"[^\W\d_]+")
# Such as `00001-of-00008`, which the Hub may follow with a hash.
_NUMBERING = re.compile(r"\d+-of-\d+(?:-[0-9a-f]{16})?|\d+")
_ADVICE = (
    'Give each split its globs, such as `splits: {train: "**"}` for all files, or leave the file out with `exclude`.'
)


def usual_splits(path: str) -> set[str]:
    """Those that a word of the path names."""
    return {_USUAL_NAMES[word] for word in _USUAL.findall(path.lower())}


def _words(name: str) -> list[str]:
    return _WORD.findall(_NUMBERING.sub(" ", name.lower()))


def _is_label(name: str) -> bool:
    """Whether a name is little more than a split's, as `wiki.test.txt`, `ptb_test` and `Test set` are."""
    pieces = ((_words(piece), " " in piece) for piece in name.split(".") if usual_splits(piece))
    return any(len(set(words) - {"set", "data", "split"}) <= (1 if has_space else 2) for words, has_space in pieces)


def _labels(path: str) -> set[str]:
    return usual_splits("/".join(filter(_is_label, path.split("/"))))


def _is_bare(path: str) -> bool:
    """Whether a folder's name, or the file's, is only a split's word and numbers."""
    for name in path.split("/"):
        for _ in filter(None, format_of(name)):
            name = name.rpartition(".")[0] or name
        if len(words := _words(name)) == 1 and words[0] in _USUAL_NAMES:
            return True
    return False


def _template(path: str) -> str:
    return _USUAL.sub("*", _NUMBERING.sub("", path.lower()))


def _differ_by_split(paths: Iterable[str]) -> bool:
    """Whether two paths are alike but for the splits that they name."""
    found = defaultdict(set)
    for path in paths:
        found[_template(path)].add(frozenset(usual_splits(path)))
    return any(len(splits) > 1 for splits in found.values())


def is_split_folder(folder: str, siblings: Collection[str], paths: Iterable[str]) -> bool:
    """Whether a partition's folder, whose name has a held-out split's word, is that split and not a domain."""
    training = [name for name in siblings if usual_splits(name) == {TRAIN}]
    is_label = _is_label(folder)
    if training and (is_label or all(map(usual_splits, siblings)) or _differ_by_split([folder, *training])):
        return True
    if is_label and not all(usual_splits(path.partition("/")[2]) for path in paths):
        raise UserError(f"the folder {folder} may be a held-out split, but no folder is named for train. {_ADVICE}")
    return False


def saved_splits(root: Path, paths: Iterable[str]) -> dict[str, str]:
    """Of the files of a `DatasetDict` that `save_to_disk` wrote: a folder for each split, whatever its name."""
    folders = {path: Path(path).parent for path in paths if path.endswith(".arrow") and "/" in path}
    return {path: at.name for path, at in folders.items() if (root / at.parent / "dataset_dict.json").exists()}


class Splitter:
    def __init__(
        self, globs: Mapping[str, Sequence[str]], whole_files: bool, by_folder: bool, kind: str | None = None
    ) -> None:
        """`kind` is the source's `format`."""
        self._globs = {split: Globs(patterns, folders=True) for split, patterns in globs.items()}
        self._whole_files, self._by_folder, self._kind = whole_files, by_folder, kind

    def of_files(self, paths: Sequence[str], members: Mapping[str, Sequence[str]] = {}) -> list[str]:
        """The split of each of a partition's files.

        It is empty for an archive whose `members` are in several splits, or are not known and may be.
        """
        if self._whole_files and not self._globs:  # A repository's `test` folder is training data.
            return [TRAIN] * len(paths)
        unpacked = [f"{path}/{name}" if name else path for path in paths for name in members.get(path) or [""]]
        by_name = bool(self._globs) or self._names_count([self._inside(path) for path in unpacked])
        splits = []
        for path in paths:
            if names := members.get(path):
                found = {self.of_member(path, name) for name in names} if by_name else {TRAIN}
                splits.append(found.pop() if len(found) == 1 else "")
            elif format_of(path).is_archive and len(self._matches(path)) != 1:
                splits.append("")
            else:
                splits.append(_only(path, self._matches(path)) if by_name else TRAIN)
        return splits

    def require_training_text(self, splits: Mapping[str, str], members: Mapping[str, Sequence[str]]) -> None:
        """Words that hold out all of a partition, as that in `dev.to.jsonl` would, may well be there by chance."""
        if self._globs or TRAIN in splits.values() or any(not splits[path] for path in splits.keys() - members.keys()):
            return
        paths = [f"{path}/{name}".rstrip("/") for path in splits for name in members.get(path) or [""]]
        if not any(TRAIN in self._matches(path) for path in paths):
            for path in paths:
                if not _is_bare(self._inside(path)):
                    split = min(self._matches(path))
                    raise UserError(f"by its name, {path} is in {split}, which leaves no training text. {_ADVICE}")

    def of_member(self, archive: str, member: str) -> str:
        """Where names count."""
        path = f"{archive}/{member}"
        return _only(path, self._matches(path) | self._matches_globs(member))

    def representatives(self, archive: str, members: Iterable[str]) -> list[str]:
        """Few of an archive's members, which may be millions, that lead to the same splits and errors as all."""
        first: dict[object, str] = {}
        for member in members:
            path = f"{archive}/{member}"
            traits: list[object] = [frozenset(self._matches(path) | self._matches_globs(member))]
            if traits[0] and not self._globs:
                labels = frozenset(_labels(inside := self._inside(path)))
                traits += [labels or _template(inside), " " in inside, self._is_text(path), _is_bare(inside)]
            first.setdefault(tuple(traits), member)
        return list(first.values())

    def _names_count(self, paths: Sequence[str]) -> bool:
        """A word in one essay's title says nothing, so it takes more for text files than for files of records."""
        named = [path for path in paths if _USUAL.search(path.lower())]
        if len(named) == len(paths) or not all(map(self._is_text, named)):
            return True
        labels = set().union(*map(_labels, named))
        if labels - {TRAIN} or _differ_by_split(named):
            return True
        return bool(labels) and any(usual_splits(path) - {TRAIN} for path in named if " " not in path)

    def _is_text(self, path: str) -> bool:
        return format_of(path, self._kind).kind == "text"

    def _inside(self, path: str) -> str:
        """An archive at the top is no partition's folder."""
        top, _, rest = path.partition("/")
        return rest if self._by_folder and rest and not format_of(top).is_archive else path

    def _matches(self, path: str) -> set[str]:
        inside = self._inside(path)
        if self._globs:
            return self._matches_globs(path) | self._matches_globs(inside)
        found = usual_splits(inside)
        if len(found) > 1 and self._is_text(path) and _labels(inside):  # Such as `train/a test of will.txt`.
            return usual_splits("/".join(name for name in inside.split("/") if " " not in name or _is_label(name)))
        return found

    def _matches_globs(self, path: str) -> set[str]:
        return {split for split, globs in self._globs.items() if globs.match(path)}


def splitter_of(decoding: Decoding) -> Splitter:
    return Splitter(decoding.split_globs, bool(decoding.files), decoding.partition_by_folder, decoding.format)


def _only(path: str, found: set[str]) -> str:
    if len(found) > 1:
        raise UserError(f"{path} matches more than one split: {', '.join(sorted(found))}. {_ADVICE}")
    if not found:
        raise UserError(
            f"{path} matches no split. The source has splits, from `splits` or from words such as train, dev or test "
            f"in other files' paths. {_ADVICE} If this is a folder of code, set `files`."
        )
    return next(iter(found))
