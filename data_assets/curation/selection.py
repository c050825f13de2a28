"""`selection`: which documents go on, after `exclusions.py` and then `dedup.py` have dropped theirs."""

from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import msgspec

from data_assets import plots
from data_assets.config.project import Config
from data_assets.curation import dedup, duplicates, exclusions
from data_assets.curation.exclusions import EVALUATION, EvaluationFile, dropped_since, selection_of
from data_assets.curation.leakage import find_leaks
from data_assets.curation.steps import incoming, last_step, require_runnable, with_drops
from data_assets.curation.tables import DROPPED, KEPT, OMITTED, dropped_row
from data_assets.engine.asset import Asset, Document, Objection, Rows, Section
from data_assets.engine.checks import HELD_OUT, Bounds, Check, bounded, rate, warning
from data_assets.engine.context import Context, Output
from data_assets.engine.plan import JUDGED_WITH
from data_assets.errors import TransientError
from data_assets.store.layout import Store
from data_assets.store.manifests import Manifest, Part

_EXAMPLES = 3
_LEAKAGE = "no_leakage"


class SelectionReport(msgspec.Struct, frozen=True, omit_defaults=True):
    examples: dict[str, list[str]] = {}  # Ids of dropped documents, by reason.
    evaluation: dict[str, EvaluationFile] = {}
    relies_on: list[str] = []  # The other partitions that keep what it drops as duplicates.


class Selection(Asset):
    kind = "selection"
    tables = (KEPT, DROPPED, OMITTED)
    headline = ("documents", "dropped")
    by_partition = MappingProxyType({"documents": "documents", "text": "bytes"})
    description = "Which documents go on to later assets, and why each other one does not."
    judged_together = True

    def __init__(self, config: Config, store: Store, name: str) -> None:
        super().__init__(config, store, name)
        self.upstream = (last_step(config), *(duplicates.Duplicates.kind for _ in duplicates.Duplicates.names(config)))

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
                advice="`data-assets status` shows what was dropped. If nothing was, check the source's `splits`.",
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
                _LEAKAGE,
                "No held-out document has an exact copy in the train split.",
                "SELECT held.id, held.split, train.id AS in_train FROM kept held JOIN "
                "(SELECT text_hash, min(id) AS id FROM kept WHERE split = 'train' GROUP BY text_hash) train "
                "USING (text_hash) WHERE held.split <> 'train' AND held.bytes > 0",
                "partition",
                tolerance=limits.max_leak_rate,
                per=HELD_OUT,
                advice="`selection: {dedup: exact, dedup_scope: all}` drops the copies in train. "
                "The limit is checks.max_leak_rate.",
            ),
        ]

    def summary(self, manifests: Sequence[Manifest]) -> str:
        files = {name: file for m in manifests for name, file in m.typed_report(SelectionReport).evaluation.items()}
        short, items = sum(file.too_short for file in files.values()), sum(file.items for file in files.values())
        return super().summary(manifests) + f"; {short:,} of {items:,} evaluation items too short to use" * bool(short)

    def details(self, manifest: Manifest) -> dict[str, Rows]:
        examples, evaluation = (report := manifest.typed_report(SelectionReport)).examples, report.evaluation
        rows: Rows = [
            {"dropped": reason, "documents": count, "for example": ", ".join(examples.get(reason, ()))}
            for reason, count in sorted(manifest.breakdown("dropped").items(), key=lambda item: -item[1])
        ]
        files: Rows = [
            {"evaluation file": name, "items": file.items, "too short": file.too_short, "hits": file.hits}
            for name, file in sorted(evaluation.items(), key=lambda item: (-item[1].hits, item[0]))
        ]
        return {"dropped by reason": rows, "evaluation files": files}

    def plots(self, manifest: Manifest) -> Iterator[tuple[str, plots.Plot]]:
        if reasons := sorted(manifest.breakdown("dropped").items(), key=lambda item: -item[1]):
            counts = {"kept": {"": manifest.counts["documents"]}, "dropped": dict(reasons)}
            yield "kept and dropped", plots.bars("Documents kept, and dropped by reason", counts)

    @classmethod
    def show(cls, store: Store, lineage: Mapping[str, Manifest], document: Document) -> Section:
        if row := dropped_row(store, lineage[cls.kind].parts[document.chunk].files, document.id):
            word = "by" if row["reason"] == "contaminated" else "of"
            survivor = f" {word} {row['duplicate_of']}" if row["duplicate_of"] else ""
            return Section([(cls.kind, f"dropped: {row['reason']}{survivor}")], dropped=True)
        return Section([(cls.kind, "kept")])

    def settings(self, partition: str | None) -> dict[str, Any]:
        chosen = selection_of(self.config, str(partition))
        settings = exclusions.settings(self.config, self.store, chosen)
        # Only what a release has changed is built again: `version` would outdate every selection.
        settings |= {"near dedup's method": dedup.VERSION} if chosen.dedup == "near" else {}
        return settings | ({"leaks block": "between partitions"} if _LEAKAGE in self.config.checks.block else {})

    def validate(self) -> None:
        overrides = (source.selection for source in self.config.sources.values())
        for where in filter(None, {self.config.selection.overridden_by(each).where for each in overrides}):
            require_runnable(self.config, self.store, where, "selection.where")

    def build(self, context: Context) -> Output:
        key, chunks = context.partition, incoming(context.inputs[self.upstream[0]])
        chosen, relies_on = selection_of(self.config, key), []
        left, evaluation, content = exclusions.apply(context, self.config, chosen, chunks)
        if content != context.recipe.settings.get(EVALUATION):
            raise TransientError("the evaluation files changed during the build. Build again.")
        if chosen.dedups_across:
            found = context.inputs[duplicates.Duplicates.kind]
            files, relies_on = duplicates.files_of(found, key, len(chunks)), duplicates.survivors_in(found, key)
        elif chosen.dedup != "none":
            pairs = zip(chunks, left, strict=True)
            listed = [dedup.Chunk(key, chunk, dropped_since(chunk, after)) for chunk, after in pairs]
            files = dedup.find_duplicates(context, listed, chosen)[0]
        else:
            files = [{} for _ in chunks]
        parts = with_drops(context, left, [{r: f for r, f in own.items() if r == "duplicates"} for own in files])
        return Output(
            [Part(part.files | own, part.counts) for own, part in zip(files, parts, strict=True)],
            SelectionReport(_examples(parts), evaluation, relies_on),
        )

    def objections(
        self, context: Context, drafts: Mapping[str, Manifest], served: Mapping[str, Manifest], failing: set[str]
    ) -> Mapping[str, Objection]:
        check = next((check for check in context.checks if check.name == _LEAKAGE), None)
        leaks = find_leaks(context, check, {**served, **drafts}) if check else {}
        found = {key: Objection(leak.verdict, leak.partners) for key, leak in leaks.items() if key in drafts}
        stuck = failing | {key for key, draft in drafts.items() if draft.failures}
        stuck |= {key for key, objection in found.items() if objection.verdict.blocking}
        # One that fails keeps its old version in service, and the others must fit that too.
        while True:
            held = duplicates.held_back(self.store, drafts, served, stuck)
            more = {key: Objection(verdict) for key, verdict in held.items()}
            if check and check.blocking and stuck:
                passing = {key: draft for key, draft in drafts.items() if key not in stuck}
                leaks = find_leaks(context, check, {**served, **passing})
                more |= {key: Objection(leaks[key].verdict, leaks[key].partners) for key in leaks.keys() & passing}
            if not more:
                break
            found, stuck = found | more, stuck | set(more)
        for key in sorted(stuck & drafts.keys() & served.keys()) if check and check.blocking else ():
            own = [verdict for verdict in drafts[key].failures if verdict.name == _LEAKAGE]
            warned = any(v.name == _LEAKAGE and not v.passed for v in served[key].verdicts)  # Before it blocked.
            if key in leaks and leaks[key].trains:
                found[key] = Objection(leaks[key].verdict, leaks[key].partners, withdraws=True)
            elif own and warned and (JUDGED_WITH not in served[key].report or drafts[key].parts == served[key].parts):
                found[key] = Objection(own[0], withdraws=True)
        return found


def _examples(parts: Sequence[Part]) -> dict[str, list[str]]:
    examples: dict[str, list[str]] = {}
    for part in parts:
        for reason, ids in part.report.items():
            examples[reason] = (examples.get(reason, []) + ids)[:_EXAMPLES]
    return examples
