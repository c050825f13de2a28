"""`duplicates`: the documents that repeat another in any partition, and which partitions overlap with which.

A failing partition goes on serving its last selection, so it takes part as that has it. What it serves survives, and
what it dropped is compared last, to show whether those texts are still kept where they were.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import msgspec

from data_assets import plots
from data_assets.config.project import Config
from data_assets.config.selection import Selection
from data_assets.curation import dedup, exclusions
from data_assets.curation.dedup import Chunk, Overlap, Tier, find_duplicates
from data_assets.curation.steps import incoming, last_step
from data_assets.engine.asset import Asset, Rows
from data_assets.engine.context import Context, Output
from data_assets.engine.work import Task, Unit
from data_assets.errors import TransientError, UserError, suggest
from data_assets.sources.partitions import known_partitions
from data_assets.store.hashing import digest
from data_assets.store.layout import Store
from data_assets.store.manifests import Manifest, Part, Verdict
from data_assets.store.objects import File
from data_assets.store.refs import Node
from data_assets.store.schema import Column, Table

OVERLAP = Table(
    "overlap",
    (
        Column("partition", "string", "The partition whose documents were dropped."),
        Column("kept_in", "string", "The partition that has their survivors.", ("partition",)),
        Column("duplicates", "int64", "How many equal their survivor.", ("text_hash",)),
        Column("near_duplicates", "int64", "How many are similar to it.", ("text",)),
    ),
)
_SHARED = ("dedup", "prefer", "shingle_words", "jaccard_threshold")
_PAIRS_SHOWN = 30
_PARTITIONS_SHOWN = 12


class DuplicatesReport(msgspec.Struct, frozen=True, omit_defaults=True):
    starts: dict[str, int] = {}  # Of each partition's chunks among the parts.
    overlap: list[Overlap] = []
    failing: list[str] = []


def shared_selection(config: Config) -> Selection | None:
    """That of the sources whose duplicates are sought together, if there are any."""
    chosen = {name: config.selection.overridden_by(source.selection) for name, source in config.sources.items()}
    across = {name: own for name, own in chosen.items() if own.dedups_across}
    if not across:
        if any(own.prefer for own in chosen.values()):
            raise UserError("selection.prefer applies only with `dedup_scope: all` and `dedup: exact` or `near`")
        if any(own.dedup_scope == "all" for own in chosen.values()):
            raise UserError("selection.dedup_scope applies only with `dedup: exact` or `dedup: near`")
        return None
    first = next(iter(across))
    for name, key in ((name, key) for name in across for key in _SHARED):
        if getattr(across[name], key) != getattr(across[first], key):
            raise UserError(
                f"selection.{key} differs between the sources {first} and {name}, and `dedup_scope: all` compares them "
                "with each other. Make it the same, or give one of them `selection: {dedup_scope: partition}`."
            )
    return across[first]


class Duplicates(Asset):
    kind, scope = "duplicates", "all"
    version = dedup.VERSION
    tables = (OVERLAP,)
    headline = ("documents", "duplicates", "near_duplicates")
    description = "The documents that repeat another in any partition, and which partitions overlap with which."
    stand_in = "selection"

    def __init__(self, config: Config, store: Store, name: str) -> None:
        super().__init__(config, store, name)
        self.upstream, self._chosen = (last_step(config),), shared_selection(config) or config.selection

    @classmethod
    def names(cls, config: Config) -> list[str]:
        return [""] if shared_selection(config) else []

    def reads(self, partition: str) -> bool:
        return exclusions.selection_of(self.config, partition).dedups_across

    def settings(self, partition: str | None) -> dict[str, Any]:
        known = known_partitions(self.config, self.store)
        for pattern in self._chosen.prefer:
            if not any(fnmatchcase(key, pattern) for key in known):
                raise UserError(f"selection.prefer: no partition matches {pattern!r}; {suggest(pattern, known)}")
        chosen = {exclusions.selection_of(self.config, key) for key in known}
        settings = {own: exclusions.settings(self.config, self.store, own) for own in chosen if own.dedups_across}
        selections = {key: settings.get(exclusions.selection_of(self.config, key)) for key in known if self.reads(key)}
        return self._chosen.model_dump(mode="json", include=set(_SHARED)) | {"selection": digest(selections)}

    def build(self, context: Context) -> Output:
        def rank(manifest: Manifest) -> tuple[int, str]:
            matches = [fnmatchcase(str(manifest.partition), pattern) for pattern in self._chosen.prefer]
            return [*matches, True].index(True), str(manifest.partition)

        def read(manifest: Manifest, place: int) -> tuple[Manifest | None, list[Chunk]]:
            try:
                return manifest, self._chunks(context, manifest, place)
            except TransientError:
                raise
            except UserError:  # Its `where` or a filter fails. Its own selection meets that error, and reports it.
                served = self.store.current(Node(self.stand_in, manifest.partition))
                return served, self._chunks(context, served, place) if served else []

        ranked = sorted(context.partitions, key=rank)
        with ThreadPoolExecutor(context.workers.slots) as threads:  # Or small partitions would leave workers idle.
            taking_part = [(m, chunks) for m, chunks in threads.map(read, ranked, range(len(ranked))) if m]
        ranked, listed = [manifest for manifest, _ in taking_part], [chunks for _, chunks in taking_part]
        files, overlap = find_duplicates(context, [chunk for own in listed for chunk in own], self._chosen)
        starts, parts = {}, list[Part]()
        for manifest, chunks in zip(ranked, listed, strict=True):
            starts[str(manifest.partition)] = len(parts)
            for chunk in chunks:
                counts = {} if chunk.tier == Tier.UNSERVED else {"documents": chunk.part.documents}
                parts.append(Part(files[len(parts)], counts))
        parts += context.run([Unit(digest("overlap", overlap), partial(_write_overlap, overlap))], checked=False)
        failing = [str(manifest.partition) for manifest in ranked if manifest.asset == self.stand_in]
        return Output(parts, DuplicatesReport(starts, overlap, failing))

    def _chunks(self, context: Context, manifest: Manifest, rank: int) -> list[Chunk]:
        key = str(manifest.partition)
        if manifest.asset != self.stand_in:
            parts = incoming(manifest)
            own = replace(context, node=Node(self.key, key))
            left = exclusions.apply(own, self.config, exclusions.selection_of(self.config, key), parts).parts
            return [
                Chunk(key, part, exclusions.dropped_since(part, after), rank=rank)
                for part, after in zip(parts, left, strict=True)
            ]
        (source,) = (found for asset, found in manifest.recipe.inputs.items() if asset != self.key)
        chunks = []
        for part, served in zip(incoming(self.store.manifests.read(source)), manifest.parts, strict=True):
            chunks.append(Chunk(key, part, exclusions.dropped_since(part, served), rank=rank, tier=Tier.SERVED))
            if dropped := served.files.get("duplicates"):
                chunks.append(Chunk(key, part, only=dropped, rank=rank, tier=Tier.UNSERVED))
        return chunks

    def details(self, manifest: Manifest) -> dict[str, Rows]:
        pairs = sorted(manifest.typed_report(DuplicatesReport).overlap, key=lambda pair: -_dropped(pair))
        rows: Rows = [
            {"dropped from": p.partition, "kept in": p.kept_in, "duplicates": p.duplicates, "near": p.near_duplicates}
            for p in pairs[:_PAIRS_SHOWN]
        ]
        return {"overlap": rows}

    def plots(self, manifest: Manifest) -> Iterator[tuple[str, plots.Plot]]:
        if overlap := manifest.typed_report(DuplicatesReport).overlap:
            yield "overlap", _heat_map(overlap)


def _dropped(pair: Overlap) -> int:
    return pair.duplicates + pair.near_duplicates


def _write_overlap(overlap: Sequence[Overlap], task: Task) -> list[Part]:
    import pyarrow as pa

    table = pa.Table.from_pylist(msgspec.to_builtins(overlap), OVERLAP.schema)
    counts = {name: sum(table[name].to_pylist()) for name in ("duplicates", "near_duplicates")}
    return [Part({"overlap": task.write_parquet(table)}, counts)]


def _heat_map(overlap: Sequence[Overlap]) -> plots.Plot:
    totals: Counter[str] = Counter()
    for pair in overlap:
        totals.update(dict.fromkeys([pair.partition, pair.kept_in], _dropped(pair)))
    keys = sorted(key for key, _ in totals.most_common(_PARTITIONS_SHOWN))
    counts = {(pair.partition, pair.kept_in): _dropped(pair) for pair in overlap}
    left, top, height, most = 120, 48, 20, max(counts.values())
    width, shapes = (plots.WIDTH - plots.MARGIN - left) / len(keys), []
    for row, key in enumerate(keys):
        y, heading = top + row * height, key if len(key) * 6 < width else str(row + 1)
        shapes += [plots.text(plots.MARGIN, y + 13, f"{row + 1} {key[:16]}")]
        shapes += [plots.text(left + (row + 0.5) * width, top - 6, heading, "middle")]
        for column, other in enumerate(keys):
            x, count = left + column * width, counts.get((key, other), 0)
            shade = 0.15 + 0.45 * count / most if count else 0.04
            shapes.append(f'<g opacity="{shade:.2f}">{plots.box(x, y, width - 1, height - 1)}</g>')
            shapes += [plots.text(x + width / 2, y + 13, _short(count), "middle")] if count else []
    note = f" ({len(keys)} of {len(totals)})" if len(totals) > len(keys) else ""
    return plots.image(f"Dropped from each row, kept in each column{note}", top + len(keys) * height + 8, shapes)


def _short(count: int) -> str:
    return str(count) if count < 1000 else f"{count / 1e3:.0f}k" if count < 999_500 else f"{count / 1e6:.0f}M"


def files_of(duplicates: Manifest, partition: str, chunks: int) -> list[dict[str, File]]:
    start = duplicates.report["starts"][partition]
    return [part.files for part in duplicates.parts[start : start + chunks]]


def survivors_in(duplicates: Manifest, partition: str) -> list[str]:
    """The other partitions that keep what this one drops."""
    pairs = duplicates.report.get("overlap", ())
    return [pair["kept_in"] for pair in pairs if pair["partition"] == partition != pair["kept_in"]]


def held_back(
    store: Store, drafts: Mapping[str, Manifest], served: Mapping[str, Manifest], stuck: set[str]
) -> dict[str, Verdict]:
    """The new selections that would serve a text twice, or not at all, beside the `stuck` ones' old ones."""

    def report(selection: Manifest | None) -> DuplicatesReport:
        found = selection.recipe.inputs.get(Duplicates.kind) if selection else None
        return store.manifests.read(found).typed_report(DuplicatesReport) if found else DuplicatesReport()

    def texts(found: DuplicatesReport) -> dict[tuple[str, str], str]:
        return defaultdict(str, {(pair.partition, pair.kept_in): pair.texts for pair in found.overlap})

    def changes(key: str) -> bool:
        return key not in drafts or key not in served or drafts[key].parts != served[key].parts

    now, held = report(next(iter(drafts.values()), None)), {}
    new, stuck = texts(now), stuck | set(now.failing)
    for failing in filter(changes, sorted(stuck)):
        old = texts(report(served.get(failing)))
        for key in filter(changes, sorted(drafts.keys() - stuck)):
            if (failing in served and old[failing, key] != new[failing, key]) or (
                failing not in now.failing and old[key, failing] != new[key, failing]
            ):
                detail = (
                    f"it shares texts with {failing}, which failed to build. Publishing only this partition would "
                    f"repeat or lose some of them, so it keeps its last version until {failing} builds"
                )
                sql = f"FROM overlap WHERE list_has_all([partition, kept_in], ['{key}', '{failing}'])"
                held[key] = Verdict("served_once", False, True, detail, sql, [])
    return held
