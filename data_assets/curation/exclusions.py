"""What a selection drops before it looks for duplicates: `where`, `filters` and `decontaminate`.

`selection` and `duplicates` both ask for these units. They are keyed by content, so the work is done once.
"""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from data_assets.config.project import Config
from data_assets.config.selection import Selection
from data_assets.config.steps import Step
from data_assets.curation import steps
from data_assets.engine.context import Context
from data_assets.engine.work import Task, Unit
from data_assets.errors import UserError
from data_assets.sources.listing import LocalSource
from data_assets.sources.partitions import source_of
from data_assets.store.fingerprints import fingerprints
from data_assets.store.hashing import digest
from data_assets.store.layout import Store
from data_assets.store.manifests import Part, SourceFile
from data_assets.store.objects import File
from data_assets.store.side_files import KEPT_ROLES

EVALUATION = "evaluation files"
_VERSION = 2  # Raise it when the same evaluation files drop other documents.

Placed = tuple[SourceFile, str]  # A file, and where it lies.


class EvaluationFile(msgspec.Struct, frozen=True):
    items: int
    too_short: int
    hits: int  # Documents that were dropped for one of its items.


class Remaining(NamedTuple):
    parts: list[Part]
    evaluation: dict[str, EvaluationFile]
    content: str | None = None  # The digest of the evaluation files that were read.


def selection_of(config: Config, partition: str) -> Selection:
    return config.selection.overridden_by(source_of(config, partition).selection)


def settings(config: Config, store: Store, chosen: Selection) -> dict[str, Any]:
    evaluation = {EVALUATION: _content(_evaluation_files(config, store, chosen))} if chosen.decontaminate else {}
    return chosen.chosen(exclude={"decontaminate"}) | evaluation


def apply(context: Context, config: Config, chosen: Selection, parts: list[Part]) -> Remaining:
    for name, step, label in _last_steps(chosen):
        parts = steps.apply(context, steps.prepare(config, context.store, name, step, label), parts)[0]
    if not chosen.decontaminate:
        return Remaining(parts, {})
    files, words = _evaluation_files(config, context.store, chosen), chosen.decontaminate_words
    key = digest("evaluation", _content(files), chosen.decontaminate_fields, words)
    (hashed,) = context.run([Unit(key, partial(_hash, files, chosen.decontaminate_fields, words))], checked=False)
    units = {}
    for index, part in enumerate(parts):
        inputs = {role: file for role, file in part.files.items() if role in KEPT_ROLES} | hashed.files
        if part.documents:
            units[index] = Unit(digest("search", _VERSION, words, inputs), partial(_search, words), inputs, part.bytes)
    found = dict(zip(units, context.run(list(units.values()), checked=False), strict=True))
    drops = [found[index].files if index in found else {} for index in range(len(parts))]
    hits = sum((Counter(part.report) for part in found.values()), Counter[str]())
    return Remaining(
        [  # They list these files, so that `gc` keeps them.
            Part(part.files | own | ({} if index else hashed.files), part.counts, part.report)
            for index, (part, own) in enumerate(zip(steps.with_drops(context, parts, drops), drops, strict=True))
        ],
        {name: EvaluationFile(items, short, hits[name]) for name, (items, short) in hashed.report.items()},
        _content(files),
    )


def dropped_since(before: Part, after: Part) -> list[File]:
    omitted = after.files.get("omitted")
    return [omitted] if omitted and omitted != before.files.get("omitted") else []


def _last_steps(chosen: Selection) -> Iterator[tuple[str, Step, str]]:
    if chosen.where:
        yield "where", Step.model_validate({"where": chosen.where}), "selection.where"
    for preset in chosen.filters:
        yield preset, Step.model_validate({"filter": preset}), "selection.filters"


def _content(files: Sequence[Placed]) -> str:
    return digest(_VERSION, [file for file, _ in files])


def _evaluation_files(config: Config, store: Store, chosen: Selection) -> list[Placed]:
    """Each is named as the config would name it."""
    files = {}
    for given in chosen.decontaminate:
        try:
            listing = LocalSource(location := config.resolve(given)).listing()
        except UserError as error:
            raise UserError(f"selection.decontaminate: {error.args[0]}") from None
        stamps = {f"{listing.root}/{path}": stamp for path, stamp in listing.stamps.items()}
        hashes = fingerprints(store, f"evaluation {location}", stamps)
        for place, stamp in stamps.items():
            name = place if Path(given).expanduser().is_absolute() else os.path.relpath(place, config.file.parent)
            files[place] = SourceFile(name, stamp[0], hashes[place])
    return [(file, place) for place, file in files.items()]


def _hash(files: Sequence[Placed], fields: Sequence[str], words: int, task: Task) -> list[Part]:
    from data_assets.curation.contamination import evaluation_runs

    runs, tallies = evaluation_runs(files, fields, words, task.store.scratch)
    return [Part({"evaluation": task.write_arrow(runs)}, report=tallies)]


def _search(words: int, task: Task) -> list[Part]:
    from data_assets.curation.contamination import contaminated
    from data_assets.curation.step_units import drops

    rows = task.kept(["partition", "id", "split", "text"])
    if not (found := contaminated(rows, task.path("evaluation"), words)):
        return [Part(counts={"hits": 0})]
    dropped = drops(rows.select(["partition", "id"]).take(list(found)), ["contaminated"] * len(found))
    items, place = [f"{file}, row {row}" for file, row in found.values()], dropped.column_names.index("duplicate_of")
    file = task.write_parquet(dropped.set_column(place, "duplicate_of", [items]))
    return [Part({"contaminated": file}, report=dict(Counter(name for name, _ in found.values())))]
