"""`selection`: which documents go on.

Each step leaves, for each chunk, a file under its own role: the rows it drops or, for `signatures`, what it hashed.
Steps are keyed by their own settings alone, so changing one repeats no other.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import msgspec

from data_assets import plots
from data_assets.config.project import Config
from data_assets.config.selection import Preset
from data_assets.config.selection import Selection as Chosen
from data_assets.curation.tables import DROPPED, KEPT, OMITTED
from data_assets.engine.asset import Asset, Document, Rows, Section
from data_assets.engine.checks import HELD_OUT, Bounds, Check, bounded, rate, warning
from data_assets.engine.context import Context, Output
from data_assets.engine.work import Task, Unit
from data_assets.errors import TransientError, UserError
from data_assets.sources.listing import LocalSource
from data_assets.sources.partitions import source_of
from data_assets.store.fingerprints import fingerprints
from data_assets.store.hashing import digest
from data_assets.store.layout import Store
from data_assets.store.manifests import Manifest, Part, SourceFile
from data_assets.store.objects import File

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_EXAMPLES = 3
_DROPPING_ROLES = ("unmatched", "filtered", "contaminated", "duplicates")  # The first to drop a document says why.

Files = dict[str, File]
Placed = tuple[SourceFile, str]  # A file, and where it lies.


class SelectionReport(msgspec.Struct, frozen=True, omit_defaults=True):
    examples: dict[str, list[str]] = {}  # Ids of dropped documents, by reason.


class Selection(Asset):
    kind = "selection"
    tables = (KEPT, DROPPED, OMITTED)
    headline = ("documents", "dropped")
    by_partition = MappingProxyType({"documents": "documents", "text": "bytes"})
    description = "Which documents go on to later stages, and why each other one does not."
    upstream = ("chunks",)

    @classmethod
    def checks(cls, config: Config, name: str) -> list[Check]:
        limits, flawed = config.checks, "`selection: {where: flaw IS NULL}` drops them."
        drops = name or config.selection.chosen() or any(source.selection for source in config.sources.values())
        few_dropped = bounded(
            "few_dropped",
            "The selection keeps a good share of the documents.",
            "SELECT id, reason FROM dropped",
            rate("dropped", "all documents", limits.max_drop_rate),
            advice="`data-assets status` gives the reasons. The limit is checks.max_drop_rate.",
        )
        return [
            Check(
                "rows_add_up",
                "Every document is kept, or dropped with a reason.",
                "SELECT (SELECT count(*) FROM documents) - (SELECT count(*) FROM dropped) AS remaining, "
                "(SELECT count(*) FROM kept) AS served, $documents AS counted "
                "WHERE remaining <> counted OR served <> counted",
                "partition",
            ),
            bounded(
                "has_training_text",
                "The train split is not empty.",
                "SELECT split, count(*) || ' documents' AS documents FROM kept GROUP BY split",
                Bounds("documents:train", None, "{value:,.0f} documents are in the train split", low=1),
            ),
            *([few_dropped] if drops else []),
            warning(
                "few_empty",
                "Few documents are empty or blank.",
                "SELECT id FROM kept WHERE flaw = 'blank'",
                "partition",
                tolerance=limits.max_empty_rate,
                advice=f"{flawed} The limit is checks.max_empty_rate.",
            ),
            warning(
                "few_garbled",
                "Few documents look binary, or decoded with the wrong encoding.",
                "SELECT id, flaw FROM kept WHERE flaw IN ('binary', 'mis-decoded')",
                "partition",
                tolerance=limits.max_garbled_rate,
                advice=f"{flawed} The limit is checks.max_garbled_rate.",
            ),
            warning(
                "few_duplicates",
                "Few documents are exact copies of another.",
                "SELECT id, original FROM kept JOIN (SELECT text_hash, min(id) AS original FROM kept WHERE bytes > 0 "
                "GROUP BY text_hash HAVING count(*) > 1) USING (text_hash) WHERE id <> original",
                "partition",
                tolerance=limits.max_duplicate_rate,
                advice="`selection: {dedup: exact}` drops them. The limit is checks.max_duplicate_rate.",
            ),
            warning(
                "no_leakage",
                "No held-out document has an exact copy in the train split.",
                "SELECT held.id, held.split, train.id AS in_train FROM kept held JOIN "
                "(SELECT text_hash, min(id) AS id FROM kept WHERE split = 'train' GROUP BY text_hash) train "
                "USING (text_hash) WHERE held.split <> 'train' AND held.bytes > 0",
                "partition",
                tolerance=limits.max_leak_rate,
                per=HELD_OUT,
                advice="`selection: {dedup: exact}` drops the copies in train. The limit is checks.max_leak_rate.",
            ),
        ]

    def details(self, manifest: Manifest) -> dict[str, Rows]:
        examples = manifest.typed_report(SelectionReport).examples
        rows: Rows = [
            {"dropped": reason, "documents": count, "for example": ", ".join(examples.get(reason, ()))}
            for reason, count in sorted(manifest.breakdown("dropped").items(), key=lambda item: -item[1])
        ]
        return {"dropped by reason": rows}

    def plots(self, manifest: Manifest) -> Iterator[tuple[str, plots.Plot]]:
        if reasons := sorted(manifest.breakdown("dropped").items(), key=lambda item: -item[1]):
            counts = {"kept": {"": manifest.counts["documents"]}, "dropped": dict(reasons)}
            yield "kept and dropped", plots.bars("Documents kept, and dropped by reason", counts)

    @classmethod
    def show(cls, store: Store, lineage: Mapping[str, Manifest], document: Document) -> Section:
        from data_assets.store.tables import read_parquet, row_with_id

        if file := lineage[cls.kind].parts[document.chunk].files.get("dropped"):
            for row in row_with_id(read_parquet(store.objects.present(file)), document.id).to_pylist():
                survivor = f" of {row['duplicate_of']}" if row["duplicate_of"] else ""
                return Section([(cls.kind, f"dropped: {row['reason']}{survivor}")], dropped=True)
        return Section([(cls.kind, "kept")])

    def _chosen(self, partition: str) -> Chosen:
        return self.config.selection.overridden_by(source_of(self.config, partition).selection)

    def settings(self, partition: str | None) -> dict[str, Any]:
        chosen = self._chosen(str(partition))
        evaluation = {"evaluation files": _content(self._evaluation_files(chosen))} if chosen.decontaminate else {}
        return chosen.chosen(exclude={"decontaminate"}) | evaluation

    def validate(self) -> None:
        overrides = (source.selection for source in self.config.sources.values())
        for where in filter(None, {self.config.selection.overridden_by(each).where for each in overrides}):
            from data_assets.curation.dropping import require_runnable

            require_runnable(self.store, where)

    def _evaluation_files(self, chosen: Chosen) -> list[Placed]:
        return [
            file for path in chosen.decontaminate for file in list_evaluation(self.store, self.config.resolve(path))
        ]

    def _hash_evaluation(self, context: Context, chosen: Chosen) -> Files:
        files = self._evaluation_files(chosen)
        if _content(files) != context.recipe.settings["evaluation files"]:
            raise TransientError("the evaluation files changed during the build. Build again.")
        step = partial(_hash_evaluation, files, chosen.decontaminate_fields, chosen.decontaminate_words)
        return context.run([self._unit(step, {})], checked=False)[0].files

    def build(self, context: Context) -> Output:
        chosen, chunks = self._chosen(context.partition), context.inputs["chunks"].parts
        files = [{"documents": chunk.files["documents"]} for chunk in chunks]
        filled = [(own, chunk) for own, chunk in zip(files, chunks, strict=True) if chunk.counts["documents"]]

        steps = [(own, self._unit(step, own, chunk)) for step in _chunk_steps(chosen) for own, chunk in filled]
        if chosen.decontaminate and filled:
            evaluation, step = self._hash_evaluation(context, chosen), partial(_search, chosen.decontaminate_words)
            steps += [(own, self._unit(step, own | evaluation, chunk)) for own, chunk in filled]
            files[0] |= evaluation  # So that `gc` keeps it.
        for (own, _), part in zip(steps, context.run([unit for _, unit in steps], checked=False), strict=True):
            own |= part.files

        if chosen.dedup != "none" and filled:
            threshold = chosen.jaccard_threshold if chosen.dedup == "near" else None
            step = partial(_deduplicate, threshold, [(dict(own), chunk.counts["documents"]) for own, chunk in filled])
            read = [file for own, _ in filled for file in own.values()]
            for (own, _), part in zip(
                filled, context.run([self._unit(step, {}, reads=read)], checked=False), strict=True
            ):
                own |= part.files

        drops = {index: found for index, own in enumerate(files) if (found := _dropping(own))}
        units = [
            self._unit(partial(_combine), {"documents": files[index]["documents"]} | drops[index]) for index in drops
        ]
        combined = dict(zip(drops, context.run(units, checked=False), strict=True))
        parts = [combined.get(index) or _keep_all(chunk) for index, chunk in enumerate(chunks)]
        return Output(
            [Part(own | part.files, part.counts) for own, part in zip(files, parts, strict=True)], _report(parts)
        )

    def _unit(
        self, step: "partial[list[Part]]", inputs: Files, chunk: Part | None = None, reads: Sequence[File] = ()
    ) -> Unit:
        key = digest(self.key, self.version, step.func.__name__, step.args, inputs)
        return Unit(key, step, dict(inputs), chunk.bytes if chunk else 0, reads=reads)


def _chunk_steps(chosen: Chosen) -> "list[partial[list[Part]]]":
    steps = []
    if chosen.where:
        steps.append(partial(_match, chosen.where))
    if chosen.filters:
        steps.append(partial(_filter, chosen.filters))
    if chosen.dedup == "near":
        steps.append(partial(_sign, chosen.shingle_words, chosen.jaccard_threshold))
    return steps


def _content(files: Sequence[Placed]) -> str:
    return digest([file for file, _ in files])


def _dropping(files: Files) -> Files:
    return {role: files[role] for role in _DROPPING_ROLES if role in files}


def _keep_all(chunk: Part) -> Part:
    return Part({}, {name: count for name, count in chunk.counts.items() if name.startswith(("documents", "bytes"))})


def _report(parts: Sequence[Part]) -> SelectionReport:
    examples: dict[str, list[str]] = {}
    for part in parts:
        for reason, ids in part.report.items():
            examples[reason] = (examples.get(reason, []) + ids)[:_EXAMPLES]
    return SelectionReport(examples)


def _drop(task: Task, role: str, broken: "Mapping[str, NDArray[np.bool_]]") -> list[Part]:
    from data_assets.curation.dropping import dropped_rows

    rows = dropped_rows(task.path("documents"), broken)
    return [Part({role: task.write_parquet(rows)} if len(rows) else {})]


def _match(where: str, task: Task) -> list[Part]:
    from data_assets.curation.dropping import meets

    return _drop(task, "unmatched", {"where": ~meets(task.store, task.path("documents"), where)})


def _filter(presets: Sequence[Preset], task: Task) -> list[Part]:
    texts = task.kept(["text"])["text"]
    rules = {preset: import_module(f"data_assets.curation.{preset}").broken_rules(texts) for preset in presets}
    return _drop(task, "filtered", {f"{p}_{rule}": broken for p in rules for rule, broken in rules[p].items()})


def _hash_evaluation(files: Sequence[Placed], fields: Sequence[str], words: int, task: Task) -> list[Part]:
    from data_assets.curation.contamination import evaluation_runs

    return [Part({"evaluation": task.write_arrow(evaluation_runs(files, fields, words, task.store.scratch))})]


def _search(words: int, task: Task) -> list[Part]:
    from data_assets.curation.contamination import contaminated

    found = contaminated(task.kept(["split", "text"]), task.path("evaluation"), words)
    return _drop(task, "contaminated", {"contaminated": found})


def _sign(shingle_words: int, threshold: float, task: Task) -> list[Part]:
    from data_assets.curation.signatures import band_rows, sign

    signatures = sign(task.kept(["text"])["text"], shingle_words, band_rows(threshold))
    return [Part({"signatures": task.write_arrow(signatures)})]


def _deduplicate(threshold: float | None, listed: Sequence[tuple[Files, int]], task: Task) -> list[Part]:
    from data_assets.curation.duplicates import Chunk, find_duplicates

    path = task.read
    chunks = [
        Chunk(
            path(files["documents"]),
            count,
            [path(file) for file in _dropping(files).values()],
            path(files["signatures"]) if threshold else None,
        )
        for files, count in listed
    ]
    found = {index: task.write_parquet(rows) for index, rows in find_duplicates(task.store, chunks, threshold)}
    return [Part({"duplicates": found[index]} if index in found else {}) for index in range(len(chunks))]


def _combine(task: Task) -> list[Part]:
    from data_assets.curation.dropping import combine

    combined = combine(task.path("documents"), list(map(task.path, _dropping(dict(task.inputs)))), _EXAMPLES)
    files = {"dropped": task.write_parquet(combined.dropped), "omitted": task.write_parquet(combined.omitted)}
    return [Part(files, combined.counts, combined.examples)]


def list_evaluation(store: Store, location: Path) -> list[Placed]:
    try:
        listing = LocalSource(location).listing()
    except UserError as error:
        raise UserError(f"selection.decontaminate: {error.args[0]}") from None
    places = {path: f"{listing.root}/{path}" for path in listing.stamps}
    hashes = fingerprints(store, f"evaluation {location}", {places[path]: listing.stamps[path] for path in places})
    return [(SourceFile(path, listing.stamps[path][0], hashes[place]), place) for path, place in places.items()]
