"""The `.gitignore` files that apply to a folder."""

import os
import re
from functools import lru_cache
from pathlib import Path

import pathspec

_PLAIN = re.compile(r"!?(?:\*\*/)?(\*?)([^*?\[\\/ ]+)/?")


class _Rules:
    """One file's patterns. Trying each on each of 100,000 paths takes many seconds, so most paths are sieved out."""

    def __init__(self, text: str) -> None:
        lines = [line for line in text.splitlines() if _is_pattern(line)]
        self._spec = pathspec.GitIgnoreSpec.from_lines(lines)
        names, endings, others = set(), [], []
        for line, pattern in zip(lines, self._spec.patterns, strict=True):
            if not (plain := _PLAIN.fullmatch(line)):
                others.append(re.sub(r"\(\?P<\w+>", "(?:", pattern.regex.pattern if pattern.regex else "(?!)"))
            elif plain[1]:
                endings.append(plain[2])
            else:
                names.add(plain[2])
        self._names, self._endings, self._others = names, tuple(endings), re.compile("|".join(others) or "(?!)")

    def verdict(self, path: str, name: str) -> bool | None:
        if name in self._names or name.endswith(self._endings) or self._others.search(path):
            return self._spec.check_file(path).include
        return None


def _is_pattern(line: str) -> bool:
    try:
        return any(pattern.include is not None for pattern in pathspec.GitIgnoreSpec.from_lines([line]).patterns)
    except (ValueError, re.error):  # Git passes over a line that it cannot parse.
        return False


_rules = lru_cache(maxsize=256)(_Rules)

# Innermost first: where the paths that the rules speak of start, in an absolute path, and the rules.
Ignores = tuple[tuple[int, _Rules], ...]


def with_folder(ignores: Ignores, folder: str) -> Ignores:
    """`ignores`, and the folder's own file if it has one."""
    try:
        text = Path(folder, ".gitignore").read_text("utf-8-sig", "replace")
    except (FileNotFoundError, IsADirectoryError):
        return ignores
    return ((len(os.path.join(folder, "")), _rules(text)), *ignores)


def is_ignored(ignores: Ignores, path: str, name: str) -> bool:
    """`path` is absolute, and a folder's ends in a slash."""
    for start, rules in ignores:
        if (verdict := rules.verdict(path[start:], name)) is not None:
            return verdict
    return False


def inherited(root: Path) -> Ignores:
    """The rules of the repository above `root`. Naming a folder that they ignore, such as `.venv`, sets them aside."""
    way = [root, *root.parents]
    top = next((depth for depth, folder in enumerate(way) if (folder / ".git").exists()), 0)
    ignores: Ignores = ()
    for folder in reversed(way[:top]):
        ignores = with_folder(ignores, str(folder.parent))
        if is_ignored(ignores, f"{folder}/", folder.name):
            return ()
    return ignores
