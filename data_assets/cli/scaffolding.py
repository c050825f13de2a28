"""The configs that `init` and `demo` write. The demo's text came with Python and with this package's dependencies."""

import json
import os
import re
import sysconfig
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from itertools import chain, count
from pathlib import Path
from typing import Any

from data_assets.config.project import CONFIG_NAME
from data_assets.config.sources import Source
from data_assets.errors import UserError
from data_assets.machine import visible_gpus
from data_assets.sources.path_filter import has_wildcards
from data_assets.sources.suggestions import Sources, data_among_code, is_crawl, name_for, suggest_sources
from data_assets.store.layout import MARKER_NAME

_NOTES = {
    "files": "Each file that matches is one document. Hidden files, and those that Git ignores, are left out.",
    "partition_by_folder": "Each folder inside is a partition.",
    "splits": "Guessed from the files' names: check them.",
}
_REST = """\

# These are the defaults.
# validation_fraction: 0      # The share of documents to hold out, in sources that have no validation split.
# selection: {dedup: none}    # Or exact, or near. `where: "length(text) > 20"` filters with SQL.
# tokenizers:
#   bpe: {vocab_size: 32768}  # Or {pretrained: openai-community/gpt2}.
# patches: {mode: entropy, target_size: 4.5}
"""
_FINEWEB = """
# FineWeb's recipe, for English. `data-assets build --sample 200` shows what each step drops and changes.
steps:
  # blocked:  {filter: url, with: {domains: blocked_domains.txt}}   # FineWeb used the UT1 lists.
  page:       {map: extract_html}                 # FineWeb used `with: {method: trafilatura}`, which is slower.
  lang:       {annotate: language_id}
  english:    {where: "lang.code = 'en' AND lang.score >= 0.65"}
  repetition: {filter: gopher_repetition}
  quality:    {filter: gopher}
  c4:         {map: c4, with: {final_punctuation: false}}
  fineweb:    {filter: fineweb}
  private:    {map: redact_pii}

checks: {max_drop_rate: 0.99}                     # Most of a crawl is dropped.
"""
_FINEWEB_SELECTION = "selection: {dedup: near, jaccard_threshold: 0.75}"
_ENTROPY_ON_CPU = "# entropy: {model: ngram}     # With a GPU: {model: transformer, size: small}.\n"
_ENTROPY_ON_GPU = (
    "\nentropy: {model: transformer, size: small}  # This machine has a GPU. Without one: {model: ngram}.\n"
)
_PLAIN_WORD = re.compile(r"(?!true$|false$|null$)[a-z_][\w./-]*", re.IGNORECASE | re.ASCII)


def first_config(paths: Sequence[str], config_file: Path) -> tuple[str, list[str]]:
    """Its text, and the data files that lie among the code which it takes."""
    folder = config_file.parent
    lines = ["# Run `data-assets build` after any change. Paths start at this file."]
    if config_file.name != CONFIG_NAME or (
        (folder / "store").exists() and not (folder / "store" / MARKER_NAME).exists()
    ):
        lines.append(f"store: {_yaml(config_file.stem + '_store')}")
    lines.append(
        "sources:  # Each is a partition. A record's text is its field text, content or code, or `text_field`."
    )
    names: set[str] = set()
    notes = dict(_NOTES)
    by_path = {path: _sources(path, folder) for path in paths}
    crawls, crawl_sources = [path for path in by_path if is_crawl(Path(path))], []
    for path, sources in by_path.items():
        for wanted, keys in sources.items():
            name = next(
                each for each in chain([wanted], (f"{wanted}_{n}" for n in count(2))) if each.lower() not in names
            )
            names.add(name.lower())
            lines.append(f"  {_yaml(name)}:")
            for key, value in keys.items():
                lines.append(f"    {key}: {_yaml(value)}" + (f"  # {notes.pop(key)}" if key in notes else ""))
            if path in crawls and len(crawls) < len(by_path):
                crawl_sources.append(name)
                lines.append(f"    {_FINEWEB_SELECTION}")
    rest = _REST + (_ENTROPY_ON_GPU if visible_gpus() else _ENTROPY_ON_CPU)
    if crawl_sources:
        only = f"{{partitions: [{', '.join(map(_yaml, crawl_sources))}], "
        rest = re.sub(r"(?m)^(  [# ]*\w+: +)\{", lambda step: step[1] + only, _FINEWEB) + rest
    elif crawls:
        rest = f"{_FINEWEB}{_FINEWEB_SELECTION}\npatches: false\n"
    text = "\n".join(lines) + "\n" + rest
    return text, _passed_over(by_path)


def _passed_over(by_path: Mapping[str, Sources]) -> list[str]:
    code = [path for path, sources in by_path.items() if any("files" in keys for keys in sources.values())]
    taken = {Path(path).absolute() for path in by_path if path not in code}
    files = (Path(path, file) for path in code if Path(path).is_dir() for file in data_among_code(Path(path)))
    return [str(file) for file in files if taken.isdisjoint([file.absolute(), *file.absolute().parents])]


def _sources(path: str, folder: Path) -> Sources:
    source, location = Source.model_validate({"path": path or "."}), Path(path)
    if source.is_remote:
        return {name_for(source.location.partition("{")[0].partition("*")[0]): {"path": path}}
    written = path if location.is_absolute() else os.path.relpath(location.absolute(), folder.resolve())
    if location.exists():
        return {name: {"path": written} | keys for name, keys in suggest_sources(location).items()}
    if has_wildcards(path):
        return {name_for(str(next(each for each in location.absolute().parents if each.is_dir()))): {"path": written}}
    raise UserError(f"{path} does not exist")


def _yaml(value: Any) -> str:
    return value if isinstance(value, str) and _PLAIN_WORD.fullmatch(value) else json.dumps(value, ensure_ascii=False)


_TEMPLATE = """\
# A demo over text that is already on this machine. Edit it, and run `data-assets build` again.
sources:
  python:  # The standard library's top-level modules.
    path: {stdlib}
    files: "/*.py"
    language: python
  cpp:  # Apache Arrow's headers.
    path: {headers}
    files: "**/*.h"
    language: cpp
  prose:  # The descriptions of the installed packages.
    path: {packages}
    files: "/*.dist-info/METADATA"
    domain: documentation
steps:  # Built-in ones, SQL, or your own functions. `data-assets build --sample 100` shows what they do.
  long: {{where: bytes >= 1500}}
  private: {{map: redact_pii}}
validation_fraction: 0.02
tokenizers:
  bpe: {{vocab_size: 16384}}
"""


def write_demo_project(folder: Path) -> Path:
    """The config's path. One that is already there is kept."""
    file = folder / CONFIG_NAME
    if not file.exists():
        spec = find_spec("pyarrow")
        arrow = Path(str(spec and spec.origin)).parent
        places = {"stdlib": sysconfig.get_path("stdlib"), "headers": arrow / "include", "packages": arrow.parent}
        folder.mkdir(parents=True, exist_ok=True)
        text = _TEMPLATE.format(**{name: json.dumps(str(path), ensure_ascii=False) for name, path in places.items()})
        file.write_text(text + ("entropy: {model: transformer, size: small}\n" if visible_gpus() else ""), "utf-8")
    return file
