"""The sources that `init` proposes for a file or folder."""

import os
import re
from collections import Counter
from pathlib import Path
from typing import Any

from data_assets.errors import UserError
from data_assets.sources.formats import format_of
from data_assets.sources.keys import LANGUAGE_BY_ENDING, key_words, language_named
from data_assets.sources.listing import LocalSource
from data_assets.sources.splits import Splitter, usual_splits

Sources = dict[str, dict[str, Any]]

_PROSE = "prose"
_KIND_BY_ENDING = LANGUAGE_BY_ENDING | dict.fromkeys(["md", "rst", "txt"], _PROSE)
_DEPENDENCIES = "node_modules"
_STRAY_NOTES = 3


def name_for(location: str) -> str:
    name = location.rstrip("/").rpartition("/")[2].lstrip(".")
    stem = name.partition(".")[0] if any(format_of(name)) else name
    return key_words(stem).lstrip("-.+#")[:50] or "data"


def suggest_sources(location: Path) -> Sources:
    """Each source's keys, but for `path`."""
    name = name_for(str(location.resolve()))
    if location.is_file():
        is_data = format_of(location.name).kind
        return {name: _language(name) if is_data else {"files": "*"} | _language(_kind(location.name) or "")}
    data, tracked = _sizes(location, []), _sizes(location, ["**"])
    code = {path: size for path, size in tracked.items() if _kind(path) and not format_of(path).kind}
    has_programs = any(_kind(path) != _PROSE for path in code)
    # A repository has JSON files too, and a dataset may come with a script or a README.
    weight = sum(size for path, size in data.items() if _is_plainly_data(path, size))
    if data and (weight > sum(code.values()) or (not has_programs and len(code) <= _STRAY_NOTES)):
        return {name: _data_source(name, list(data))}
    if not code:
        raise UserError(
            f"{location} has no data files, code or prose. Name another folder or, if its data files have no usual "
            "ending, write the source yourself with `format`, such as `format: jsonl`."
        )
    if not has_programs:  # Among programs, a .txt file is a build script or a list.
        code |= {path: size for path, size in tracked.items() if _kind(path)}
    return _code_sources(name, code, any(any(location.glob("*/" * depth + _DEPENDENCIES)) for depth in range(3)))


def is_crawl(location: Path) -> bool:
    """Whether its data files are all WARC, leaving aside text such as a list of their paths."""
    paths = list(_sizes(location, [])) if location.is_dir() else [location.name]
    return {format_of(path).kind for path in paths} - {"text", None} == {"warc"}


def data_among_code(location: Path) -> list[str]:
    """The files of records that the sources proposed for a repository do not take. They may well be fixtures."""
    return [path for path, size in _sizes(location, []).items() if _is_plainly_data(path, size) and not _kind(path)]


def _is_plainly_data(path: str, size: int) -> bool:
    return format_of(path).kind not in ("json", "text", "zip", "tar") or size > 1 << 20


def _sizes(location: Path, files: list[str]) -> dict[str, int]:
    try:
        return {
            path: stamp[0] for path, stamp in LocalSource(location, files, [_DEPENDENCIES]).listing().stamps.items()
        }
    except UserError:
        return {}


def _kind(path: str) -> str | None:
    return _KIND_BY_ENDING.get(os.path.splitext(path)[1][1:].lower())


def _language(word: str) -> dict[str, Any]:
    language = language_named(word.lower())
    return {"language": language} if language else {}


def _data_source(name: str, paths: list[str]) -> dict[str, Any]:
    tops = {path.partition("/")[0] if "/" in path else "" for path in paths}
    # Folders named for splits, or numbered like shards and dates, are not domains.
    by_folder = len(tops) > 1 and all(top and not usual_splits(top) and not re.search(r"\d\d|\d$", top) for top in tops)
    source: dict[str, Any] = {"partition_by_folder": True} if by_folder else _language(name)
    try:
        for top in tops if by_folder else [None]:
            Splitter({}, False, by_folder).of_files([path for path in paths if not top or path.startswith(f"{top}/")])
    except UserError:  # Only some are named for a split: those that say nothing else are taken for `train`.
        source["splits"] = _split_globs(paths)
    return source


def _split_globs(paths: list[str]) -> dict[str, list[str]]:
    globs: dict[str, list[str]] = {}
    for path in paths:
        glob = "/" + re.sub(r"\d+", "[0-9]*", path)
        listed = globs.setdefault(min(usual_splits(path) - {"train"}, default="train"), [])
        if glob not in listed:
            listed.append(glob)
    return globs


def _code_sources(name: str, sizes: dict[str, int], exclude: bool) -> Sources:
    totals: Counter[str] = Counter()
    endings: dict[str, set[str]] = {}
    has_cpp = any(_kind(path) == "cpp" and not path.lower().endswith(".h") for path in sizes)
    has_c = any(_kind(path) == "c" for path in sizes)
    for path, size in sizes.items():
        ending = path.rpartition(".")[2].lower()
        kind = "c" if ending == "h" and has_c and not has_cpp else _KIND_BY_ENDING[ending]
        totals[kind] += size
        endings.setdefault(kind, set()).add(ending)
    sources: Sources = {}
    for kind, _ in totals.most_common():
        listed = ",".join(sorted(endings[kind]))
        source: dict[str, Any] = {"files": f"**/*.{{{listed}}}" if "," in listed else f"**/*.{listed}"}
        source |= {"exclude": _DEPENDENCIES} if exclude else {}
        sources[name if len(totals) == 1 else f"{name}-{kind}"] = source | (_language(kind) or {"domain": kind})
    return sources
