"""`selection`: which documents go on.

`where` and `filters` are the last steps. Searching for evaluation text and signing leave a file for each chunk under
a role of their own, and are keyed by their own settings alone, so changing one repeats no other.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import Any

import msgspec

from data_assets import plots
from data_assets.config.project import Config
from data_assets.config.selection import Selection as Chosen
from data_assets.config.steps import Step
from data_assets.curation.steps import apply, incoming, last_step, prepare, require_runnable, with_drops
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
from data_assets.store.side_files import KEPT_ROLES, role_of

_EXAMPLES = 3
_DROPPING_ROLES = ("contaminated", "duplicates")  # The first to drop a document says why.
_DEDUP_ROLES = ("contaminated", "signatures")

Files = dict[str, File]
Placed = tuple[SourceFile, str]  # A file, and where it lies.


class SelectionReport(msgspec.Struct, frozen=True, omit_defaults=True):
    examples: dict[str, list[str]] = {}  # Ids of dropped documents, by reason.


class Selection(Asset):
    kind = "selection"
    tables = (KEPT, DROPPED, OMITTED)
    headline = ("documents", "dropped")
    by_partition = MappingProxyType({"documents": "documents", "text": "bytes"})
    description = "Which documents go on to later assets, and why each other one does not."

    def __init__(self, config: Config, store: Store, name: str) -> None:
        super().__init__(config, store, name)
        self.upstream = (last_step(config),)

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
            require_runnable(self.config, self.store, where, "selection.where")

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
        chosen, chunks = self._chosen(context.partition), incoming(context.inputs[self.upstream[0]])
        texts = [{role: file for role, file in chunk.files.items() if role in KEPT_ROLES} for chunk in chunks]
        for name, step, label in _last_steps(chosen):
            chunks = apply(context, prepare(self.config, self.store, name, step, label), chunks)[0]
        files: list[Files] = [{} for _ in chunks]
        filled = [index for index, chunk in enumerate(chunks) if chunk.documents]

        works: list[tuple[partial[list[Part]], Files]] = []
        if chosen.dedup == "near":
            works.append((partial(_sign, chosen.shingle_words, chosen.jaccard_threshold), {}))
        if chosen.decontaminate and filled:
            files[0] |= (evaluation := self._hash_evaluation(context, chosen))  # So that `gc` keeps it.
            works.append((partial(_search, chosen.decontaminate_words), evaluation))
        units = [self._unit(work, texts[index] | more, chunks[index]) for work, more in works for index in filled]
        for index, part in zip(filled * len(works), context.run(units, checked=False), strict=True):
            files[index] |= part.files

        if chosen.dedup != "none" and filled:
            threshold, roles = (
                chosen.jaccard_threshold if chosen.dedup == "near" else None,
                (*KEPT_ROLES, *_DEDUP_ROLES),
            )
            listed = [{r: f for r, f in (chunks[i].files | files[i]).items() if r in roles} for i in filled]
            unit = self._unit(
                partial(_deduplicate, threshold, listed), {}, reads=[f for o in listed for f in o.values()]
            )
            for index, part in zip(filled, context.run([unit], checked=False), strict=True):
                files[index] |= part.files

        parts = with_drops(context, chunks, list(map(_dropping, files)))
        return Output([Part(p.files | own, p.counts) for own, p in zip(files, parts, strict=True)], _report(parts))

    def _unit(
        self, step: "partial[list[Part]]", inputs: Files, chunk: Part | None = None, reads: Sequence[File] = ()
    ) -> Unit:
        key = digest(self.key, self.version, step.func.__name__, step.args, inputs)
        return Unit(key, step, dict(inputs), chunk.bytes if chunk else 0, reads=reads)


def _last_steps(chosen: Chosen) -> Iterator[tuple[str, Step, str]]:
    if chosen.where:
        yield "where", Step.model_validate({"where": chosen.where}), "selection.where"
    for preset in chosen.filters:
        yield preset, Step.model_validate({"filter": preset}), "selection.filters"


def _content(files: Sequence[Placed]) -> str:
    return digest([file for file, _ in files])


def _dropping(files: Files) -> Files:
    return {role: files[role] for role in _DROPPING_ROLES if role in files}


def _report(parts: Sequence[Part]) -> SelectionReport:
    examples: dict[str, list[str]] = {}
    for part in parts:
        for reason, ids in part.report.items():
            examples[reason] = (examples.get(reason, []) + ids)[:_EXAMPLES]
    return SelectionReport(examples)


def _hash_evaluation(files: Sequence[Placed], fields: Sequence[str], words: int, task: Task) -> list[Part]:
    from data_assets.curation.contamination import evaluation_runs

    return [Part({"evaluation": task.write_arrow(evaluation_runs(files, fields, words, task.store.scratch))})]


def _search(words: int, task: Task) -> list[Part]:
    from data_assets.curation.contamination import contaminated
    from data_assets.curation.step_units import drops

    rows = task.kept(["partition", "id", "split", "text"])
    found = rows.filter(contaminated(rows, task.path("evaluation"), words))
    return [
        Part({"contaminated": task.write_parquet(drops(found, ["contaminated"] * len(found)))} if len(found) else {})
    ]


def _sign(shingle_words: int, threshold: float, task: Task) -> list[Part]:
    from data_assets.curation.signatures import band_rows, sign
    from data_assets.curation.step_units import aligned

    rows = task.kept(["row", "text"])
    texts = aligned(task, rows, rows)["text"].fill_null("")
    return [Part({"signatures": task.write_arrow(sign(texts, shingle_words, band_rows(threshold)))})]


def _deduplicate(threshold: float | None, listed: Sequence[Files], task: Task) -> list[Part]:
    from data_assets.curation.duplicates import Chunk, find_duplicates
    from data_assets.store.tables import parquet_rows

    path = task.read
    chunks = [
        Chunk(
            path(files["documents"]),
            path(files[role_of("text_hash", files)]),
            parquet_rows(path(files["documents"])),
            [path(files[role]) for role in ("omitted", "contaminated") if role in files],
            path(files["signatures"]) if threshold else None,
        )
        for files in listed
    ]
    found = {index: task.write_parquet(rows) for index, rows in find_duplicates(task.store, chunks, threshold)}
    return [Part({"duplicates": found[index]} if index in found else {}) for index in range(len(chunks))]


def list_evaluation(store: Store, location: Path) -> list[Placed]:
    try:
        listing = LocalSource(location).listing()
    except UserError as error:
        raise UserError(f"selection.decontaminate: {error.args[0]}") from None
    places = {path: f"{listing.root}/{path}" for path in listing.stamps}
    hashes = fingerprints(store, f"evaluation {location}", {places[path]: listing.stamps[path] for path in places})
    return [(SourceFile(path, listing.stamps[path][0], hashes[place]), place) for path, place in places.items()]
