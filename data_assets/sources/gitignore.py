"""What Git ignores in a folder."""

import fnmatch
import os
import re
import subprocess
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

import pathspec

_WILDCARD = re.compile(r"[*?[]")


class _Rules:
    """One file's patterns. Trying each on each of 100,000 paths takes many seconds, so most paths are sieved out."""

    def __init__(self, text: str) -> None:
        lines = list(filter(_is_pattern, text.splitlines()))
        self.spec = pathspec.GitIgnoreSpec.from_lines(lines)
        names, endings, others = set(), [], []
        for line in lines:
            # Its folders are entered one by one, so an entry can match only by the pattern's last step.
            last = line.removeprefix("!").rstrip("/ ").rpartition("/")[2]
            if "\\" in line or "[^" in last or "[:" in last:
                others.append(".*")
            elif not _WILDCARD.search(last):
                names.add(last)
            elif last[0] == "*" and last[1:] and not _WILDCARD.search(last[1:]):
                endings.append(last[1:])
            elif last.strip("*"):
                others.append(fnmatch.translate(last))
        self._names, self._endings, self._others = names, tuple(endings), re.compile("|".join(others) or "(?!)", re.S)
        # These, such as `build/*`, speak of all that is in a folder.
        wholesale = (line.removeprefix("!") for line in lines if not line.rstrip("/ ").rpartition("/")[2].strip("!*"))
        self._wholesale = pathspec.GitIgnoreSpec.from_lines([line.rstrip("/ ") for line in wholesale])

    def suspects(self, folder: str, names: Collection[str]) -> Iterable[str]:
        if self._wholesale.match_file(f"{folder}any"):
            return names
        known, endings, other = self._names, self._endings, self._others.fullmatch
        return [name for name in names if name in known or name.endswith(endings) or other(name)]


def _is_pattern(line: str) -> bool:
    try:
        return any(pattern.include is not None for pattern in pathspec.GitIgnoreSpec.from_lines([line]).patterns)
    except (ValueError, re.error):  # Git passes over a line that it cannot parse.
        return False


_rules = lru_cache(maxsize=256)(_Rules)

# Innermost first: where the paths that the rules speak of start, in an absolute path, and the rules.
Ignores = tuple[tuple[int, _Rules], ...]


def with_folder(ignores: Ignores, folder: str) -> Ignores:
    """`ignores`, and the folder's own rules. At a repository's top, those include its private ones and the user's."""
    files = [Path(folder, ".gitignore")]
    if os.path.lexists(os.path.join(folder, ".git")):
        files = [_users_file(), Path(folder, ".git/info/exclude"), *files]
    for file in files:
        with suppress(FileNotFoundError, IsADirectoryError, NotADirectoryError):
            ignores = ((len(os.path.join(folder, "")), _rules(file.read_text("utf-8-sig", "replace"))), *ignores)
    return ignores


@cache
def _users_file() -> Path:
    named = b""
    with suppress(FileNotFoundError):  # Git is not installed.
        command = ["git", "config", "--global", "--includes", "--path", "core.excludesFile"]
        named = subprocess.run(command, capture_output=True).stdout.rstrip(b"\n")
    usual = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git/ignore")
    return Path(os.fsdecode(named)) if named else usual


def suspects(ignores: Ignores, folder: str, names: Collection[str]) -> set[str]:
    """The entries of a folder that some pattern may match."""
    return {name for start, rules in ignores for name in rules.suspects(folder[start:], names)}


def is_ignored(ignores: Ignores, path: str) -> bool:
    """`path` is absolute, and a folder's ends in a slash."""
    for start, rules in ignores:
        if (verdict := rules.spec.check_file(path[start:]).include) is not None:
            return verdict
    return False


def inherited(root: Path) -> Ignores:
    """The rules of the repository above `root`. Naming a folder that they ignore, such as `.venv`, sets them aside."""
    way = [root, *root.parents]
    top = next((depth for depth, folder in enumerate(way) if (folder / ".git").exists()), 0)
    ignores: Ignores = ()
    for folder in reversed(way[:top]):
        ignores = with_folder(ignores, str(folder.parent))
        if is_ignored(ignores, f"{folder}/"):
            return ()
    return ignores
