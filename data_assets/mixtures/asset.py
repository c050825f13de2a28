"""`mixture/NAME`: how many tokens each phase takes of each partition. It copies none, and reads only counts."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from math import fsum
from typing import Any

from data_assets import plots
from data_assets.config.mixtures import Phase
from data_assets.config.project import Config
from data_assets.engine.asset import Asset, Rows
from data_assets.engine.checks import Check
from data_assets.engine.context import Context, Output
from data_assets.engine.work import Task, Unit
from data_assets.errors import UserError
from data_assets.mixtures.report import SPLIT, MixtureReport, PhaseReport
from data_assets.mixtures.schedule import Schedule
from data_assets.mixtures.weights import Weights, has_weight
from data_assets.plots import Plot
from data_assets.sources.partitions import known_partitions
from data_assets.store.hashing import digest
from data_assets.store.layout import Store
from data_assets.store.manifests import Manifest, Part
from data_assets.store.schema import Column, Table
from data_assets.tokenization.report import TokenizerReport

_ALL_SHARES = 1 << 52
_MOST_PLOTTED = 24

MIXTURES = Table(
    "mixtures",
    (
        Column("phase", "int64", "The phase, counted from 1."),
        Column("partition", "string", "A partition that it reads."),
        Column("available", "int64", "The partition's training tokens, with end-of-text ids.", ("length",)),
        Column("taken", "int64", "The tokens that the phase takes of it."),
        Column("epochs", "float64", "How many times the phase reads it.", ("length",)),
        Column("total_epochs", "float64", "The same, with the earlier phases.", ("length",)),
    ),
)


class Mixture(Asset):
    kind, label, scope = "mixture", "mixture", "all"
    description = "A budget of tokens, in phases, and what each phase takes of each partition."
    tables = (MIXTURES,)
    headline = ("tokens", "phases")

    def __init__(self, config: Config, store: Store, name: str) -> None:
        super().__init__(config, store, name)
        self._mixture = config.mixtures[name]
        self._tokenizer = self._mixture.tokenizer_among(config.tokenizers)
        self.upstream = (f"shards/{self._tokenizer}", f"tokenizer/{self._tokenizer}")

    @classmethod
    def names(cls, config: Config) -> list[str]:
        return list(config.mixtures)

    def reads(self, partition: str) -> bool:
        # A source stands under its own name while its partitions are unknown, and any of those may have a weight.
        is_unknown = partition in self.config.sources and self.config.sources[partition].is_partitioned
        return is_unknown or has_weight(partition, (phase.weights for phase in self._mixture.phases))

    def settings(self, partition: str | None) -> dict[str, Any]:
        return {"phases": [phase.chosen() for phase in self._mixture.phases], "max_epochs": self._mixture.max_epochs}

    def build(self, context: Context) -> Output:
        eos_id = context.inputs[self.upstream[1]].typed_report(TokenizerReport).eos_id
        sizes = {str(shards.partition): _tokens_in(shards, eos_id is not None) for shards in context.partitions}
        known = known_partitions(self.config, self.store)
        phases = [_resolve(number, phase, known, sizes) for number, phase in enumerate(self._mixture.phases, 1)]
        available = {name: sizes[name] for phase in phases for name in phase.shares}
        report = MixtureReport(self._tokenizer, self._mixture.max_epochs, available, phases)
        rows = list(_rows(report))
        return Output(context.run([Unit(digest(self.key, self.version, rows), partial(_write, rows))]), report)

    @classmethod
    def checks(cls, config: Config, name: str) -> list[Check]:
        limit = config.mixtures[name].max_epochs if name in config.mixtures else 1
        return [
            Check(
                "within_max_epochs",
                "No partition is read more than max_epochs times, over all phases.",
                "SELECT partition, round(max(total_epochs), 3) AS epochs FROM mixtures "
                f"WHERE mixture = '{name}' AND total_epochs > {limit} GROUP BY partition",
                per="partitions",
                blames_data=True,
                advice=f"Lower their weights or the phases' tokens, or raise mixtures.{name}.max_epochs.",
            )
        ]

    def details(self, manifest: Manifest) -> dict[str, Rows]:
        rows = _rows(manifest.typed_report(MixtureReport))
        shown = [{k.replace("_", " "): round(v, 3) if "epochs" in k else v for k, v in row.items()} for row in rows]
        return {"tokens by phase": shown}

    def plots(self, manifest: Manifest) -> Iterator[tuple[str, Plot]]:
        rows = list(_rows(manifest.typed_report(MixtureReport)))
        totals = Counter({row["partition"]: row["total_epochs"] for row in rows})
        groups: dict[str, dict[str, float]] = {name: {} for name, _ in totals.most_common(_MOST_PLOTTED)}
        for row in (row for row in rows if row["partition"] in groups):
            groups[row["partition"]][f"in phase {row['phase']}"] = row["epochs"]
        note = f": the {len(groups)} most read of {len(totals):,}" * (len(groups) < len(totals))
        yield "epochs", plots.bars(f"Epochs of each partition{note}", groups)


def _tokens_in(shards: Manifest, has_eos: bool) -> int:
    """As loaders serve them. `ended` is counted over all splits, so where only some documents have, this may be low."""
    open_ended = (
        max(part.counts.get(f"documents:{SPLIT}", 0) - part.counts.get("ended", 0), 0) for part in shards.parts
    )
    return shards.counts.get(f"tokens:{SPLIT}", 0) + has_eos * sum(open_ended)


def _resolve(number: int, phase: Phase, known: list[str], sizes: Mapping[str, int]) -> PhaseReport:
    weights = Weights(phase.weights)
    try:
        weights.require_matches(known)
        own = weights.by_partition(sizes, SPLIT)
    except UserError as error:
        raise UserError(f"the weights of phase {number}: {error}") from None
    total = fsum(own.values())
    shares = {name: max(1, round(weight / total * _ALL_SHARES)) for name, weight in own.items()}
    return PhaseReport(phase.tokens, phase.seq_len, phase.weights, shares)


def _rows(report: MixtureReport) -> Iterator[dict[str, Any]]:
    so_far: Counter[str] = Counter()
    for number, phase in enumerate(report.phases, 1):
        for name, taken in Schedule(phase.shares).taken(phase.tokens).items():
            so_far[name] += taken
            there = report.available[name]
            yield dict(
                zip(MIXTURES.names, (number, name, there, taken, taken / there, so_far[name] / there), strict=True)
            )


def _write(rows: list[dict[str, Any]], task: Task) -> list[Part]:
    import pyarrow as pa

    counts = {name + "s": len({row[name] for row in rows}) for name in ("phase", "partition")}
    file = task.write_arrow(pa.RecordBatch.from_pylist(rows, MIXTURES.schema))
    return [Part({"mixtures": file}, counts | {"tokens": sum(row["taken"] for row in rows)})]
