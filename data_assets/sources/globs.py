"""Globs over paths inside a source: `*`, `?`, `[abc]`, `**`, `{a,b}` and `{00..29}`, in any case."""

import re
from collections.abc import Sequence

import bracex
from wcmatch import glob

from data_assets.errors import UserError

MAX_ALTERNATIVES = 100_000
_FLAGS = glob.GLOBSTAR | glob.DOTGLOB | glob.IGNORECASE | glob.FORCEUNIX


def has_wildcards(text: str) -> bool:
    return bool(re.search(r"[*?]|\[.+\]", text)) or expand_braces(text) != [text]


def expand_braces(pattern: str) -> list[str]:
    try:
        return bracex.expand(re.sub(r"[\\$]", r"\\\g<0>", pattern), limit=MAX_ALTERNATIVES)
    except bracex.ExpansionLimitException:
        raise UserError(f"braces may stand for at most {MAX_ALTERNATIVES:,} names") from None


class Globs:
    """As in `.gitignore`, a glob with no slash before its end matches a name at any depth.

    With `folders`, one that matches a folder matches all below it.
    """

    def __init__(self, patterns: Sequence[str], *, folders: bool) -> None:
        whole, leading = [], []
        for pattern in (each for given in patterns for each in expand_braces(given)):
            pattern = pattern.replace("\\", "\\\\")
            # A name may really have brackets in it, as `pages/[id].js` has.
            for spelling in dict.fromkeys([pattern, pattern.replace("[", r"\[")]):
                steps = [step for step in spelling.split("/") if step not in ("", ".")]
                if "/" not in pattern.rstrip("/"):
                    steps.insert(0, "**")
                if (folders or pattern.endswith("/")) and steps[-1:] != ["**"]:
                    steps.append("**")
                whole += [steps, steps[:-1]] if steps[-1:] == ["**"] else [steps]
                leading += [steps[:depth] for depth in range(1, len(steps) + (steps[-1:] == ["**"]))]
        self._whole, self._leading = _compile(whole), _compile(leading)

    def match(self, path: str) -> bool:
        return self._whole.match(path) is not None

    def may_match_inside(self, folder: str) -> bool:
        return self._leading.match(folder) is not None


def _compile(globs: list[list[str]]) -> re.Pattern[str]:
    """One expression for all, which is quicker than trying each in turn."""
    expressions, _ = glob.translate(["/".join(steps) for steps in globs if steps], flags=_FLAGS, limit=0)
    return re.compile("|".join(expressions) or "(?!)")
