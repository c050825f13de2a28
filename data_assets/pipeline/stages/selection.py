"""`selection`: which documents go on.

Each step leaves, for each chunk, a file under its own role: the rows it drops or, for `signatures`, what it hashed.
Steps are keyed by their own settings alone, so changing one repeats no other.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from data_assets.config.selection import Preset
from data_assets.config.selection import Selection as Chosen
from data_assets.curation.evaluation_files import Placed, list_evaluation
from data_assets.errors import TransientError
from data_assets.pipeline.context import Context
from data_assets.pipeline.partitions import source_of
from data_assets.pipeline.stage import Output, Stage
from data_assets.pipeline.work import Task, Unit
from data_assets.store.hashing import digest
from data_assets.store.manifests import Part
from data_assets.store.objects import File

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_EXAMPLES = 3
_DROPPING_ROLES = ("unmatched", "filtered", "contaminated", "duplicates")  # The first to drop a document says why.

Files = dict[str, File]


class Selection(Stage):
    asset = "selection"
    description = "Which documents go on to later stages, and why each other one does not."
    upstream = ("chunks",)

    def _chosen(self, partition: str) -> Chosen:
        return self.config.selection.overridden_by(source_of(self.config, partition).selection)

    def settings(self, partition: str | None) -> dict[str, Any]:
        chosen = self._chosen(str(partition))
        evaluation = {"evaluation files": _content(self._evaluation_files(chosen))} if chosen.decontaminate else {}
        return chosen.chosen(exclude={"decontaminate"}) | evaluation

    def validate(self) -> None:
        overrides = (source.selection for source in self.config.sources.values())
        for where in filter(None, {self.config.selection.overridden_by(each).where for each in overrides}):
            from data_assets.curation.predicate import require_runnable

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
            for (own, _), part in zip(filled, context.run([self._unit(step, {})], checked=False), strict=True):
                own |= part.files

        drops = {index: found for index, own in enumerate(files) if (found := _dropping(own))}
        units = [
            self._unit(partial(_settle), {"documents": files[index]["documents"]} | drops[index]) for index in drops
        ]
        settled = dict(zip(drops, context.run(units, checked=False), strict=True))
        parts = [settled.get(index) or _keep_all(chunk) for index, chunk in enumerate(chunks)]
        return Output(
            [Part(own | part.files, part.counts) for own, part in zip(files, parts, strict=True)], _report(parts)
        )

    def _unit(self, step: "partial[list[Part]]", inputs: Files, reads: Part | None = None) -> Unit:
        key = digest(self.asset, self.version, step.func.__name__, step.args, inputs)
        return Unit(key, step, dict(inputs), reads.counts["bytes"] if reads else 0)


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


def _report(parts: Sequence[Part]) -> dict[str, Any]:
    examples: dict[str, list[str]] = {}
    for part in parts:
        for reason, ids in part.report.items():
            examples[reason] = (examples.get(reason, []) + ids)[:_EXAMPLES]
    return {"examples": examples} if examples else {}


def kept_files(part: Part) -> Files:
    """The files of a selection's part that say what was kept: the inputs that `Task.kept` reads."""
    return {role: file for role, file in part.files.items() if role in ("documents", "omitted")}


def _drop(task: Task, role: str, broken: "Mapping[str, NDArray[np.bool_]]") -> list[Part]:
    from data_assets.curation.dropping import dropped_rows

    rows = dropped_rows(task.path("documents"), broken)
    return [Part({role: task.write_parquet(rows)} if len(rows) else {})]


def _match(where: str, task: Task) -> list[Part]:
    from data_assets.curation.predicate import meets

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

    path = task.store.objects.verified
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


def _settle(task: Task) -> list[Part]:
    from data_assets.curation.dropping import settle

    settled = settle(task.path("documents"), list(map(task.path, _dropping(dict(task.inputs)))), _EXAMPLES)
    files = {"dropped": task.write_parquet(settled.dropped), "omitted": task.write_parquet(settled.omitted)}
    return [Part(files, settled.counts, settled.examples)]
