"""Globs over paths inside a source: `*`, `?`, `[abc]`, `**`, `{a,b}` and `{00..29}`, in any case."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

from data_assets.errors import UserError

MAX_ALTERNATIVES = 100_000
_BRACES = re.compile(r"\{(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*))\}")
_WILDCARD = re.compile(r"(\*+|\?|\[!?[^\]!][^\]]*\])")


def has_wildcards(text: str) -> bool:
    return bool(_WILDCARD.search(text) or _BRACES.search(text))


def expand_braces(pattern: str) -> list[str]:
    expanded = list(islice(_alternatives(pattern), MAX_ALTERNATIVES + 1))
    if len(expanded) > MAX_ALTERNATIVES:
        raise UserError(f"braces may stand for at most {MAX_ALTERNATIVES:,} names")
    return expanded


def _alternatives(pattern: str) -> Iterator[str]:
    if not (found := _BRACES.search(pattern)):
        yield pattern
        return
    first, last, words = found.groups()
    for word in words.split(",") if words else (str(n).zfill(len(first)) for n in range(int(first), int(last) + 1)):
        yield from _alternatives(pattern[: found.start()] + word + pattern[found.end() :])


def _name_regex(segment: str) -> str:
    pieces = _WILDCARD.split(segment)
    for index, piece in enumerate(pieces):
        if index % 2 == 0:
            pieces[index] = re.escape(piece)
        elif piece[0] == "[":
            members = re.escape(piece[1:-1].removeprefix("!")).replace(r"\-", "-")
            # A name may really have those brackets in it.
            pieces[index] = f"(?:[{'^/' * (piece[1] == '!')}{members}]|{re.escape(piece)})"
        else:
            pieces[index] = "[^/]" if piece == "?" else "[^/]*"
    return "".join(pieces)


class Globs:
    """As in `.gitignore`, a glob with no slash before its end matches a name at any depth.

    With `folders`, one that matches a folder matches all below it.
    """

    def __init__(self, patterns: Sequence[str], *, folders: bool) -> None:
        whole, leading = [], []
        for pattern in (each for given in patterns for each in expand_braces(given)):
            segments = [segment for segment in pattern.split("/") if segment not in ("", ".")]
            if "/" not in pattern.rstrip("/"):
                segments.insert(0, "**")
            if folders or pattern.endswith("/"):
                segments.append("**")
            # Both are matched against paths that start with a slash.
            steps = ["(?:/.*)?" if segment == "**" else f"/{_name_regex(segment)}" for segment in segments]
            whole.append("".join(steps))
            way = steps[: segments.index("**") + 1] if "**" in segments else steps[:-1]
            leading.append("".join(f"(?:{step}" for step in way) + ")?" * len(way))
        try:
            self._whole, self._leading = (re.compile("|".join(each), re.I | re.S) for each in (whole, leading))
        except re.error as error:
            raise UserError(f"{', '.join(patterns)} is not a valid glob: {error.msg}") from None

    def match(self, path: str) -> bool:
        return self._whole.fullmatch(f"/{path}") is not None

    def may_match_inside(self, folder: str) -> bool:
        return self._leading.fullmatch(f"/{folder}") is not None
