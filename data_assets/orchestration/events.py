"""The store's state as Dagster events. Runs and the `upkeep` sensor both report through these.

A check has one evaluation for all partitions, made from their latest manifests. So a partition that passes never hides
one that fails, and the number of events does not grow with both. Users' text goes only into plain text and tables.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import dagster as dg

from data_assets.engine.asset import Asset, Rows
from data_assets.engine.build import Outcome
from data_assets.engine.checks import Check, command_for
from data_assets.engine.context import Cost
from data_assets.engine.plan import State, kept_fit_note
from data_assets.engine.project import Project
from data_assets.errors import UserError
from data_assets.orchestration.names import Names
from data_assets.plots import Plot
from data_assets.sources.partitions import source_of
from data_assets.store.hashing import digest
from data_assets.store.manifests import LostManifestError, Manifest, Verdict, total_counts
from data_assets.store.refs import Node
from data_assets.store.schema import Column

UP_TO_DATE = Check(
    "up_to_date",
    "Every partition is built from today's files, config and upstream assets. It is an error if a build has failed.",
    sql="",
    blocking=False,
)
DATA_VERSION = "dagster/data_version"
_TOTALS = "data_assets/totals"  # The digest of what an event says of all partitions.
_ROWS_SHOWN = 50

States = Mapping[Node, State]


def code_version(asset: Asset) -> str:
    return "fitted" if asset.scope == "fitted" else str(asset.version)


def checks_of(project: Project, asset: str) -> list[Check]:
    return list({check.name: check for check in [UP_TO_DATE, *project.checks[asset]]}.values())


def column_schema(asset: Asset) -> dg.TableSchema:
    return dg.TableSchema([dg.TableColumn(each.name, each.type, each.description) for each in _columns(asset)])


def _columns(asset: Asset) -> Iterable[Column]:
    return {column.name: column for table in asset.tables[:1] for column in table.columns if column.in_view}.values()


def table(rows: Rows) -> dg.TableMetadataValue:
    schema = dg.TableSchema([dg.TableColumn(name) for name in (rows[0] if rows else ())])
    return dg.MetadataValue.table([dg.TableRecord(row) for row in rows], schema)


def _displayed(items: Iterable[tuple[str, Plot | Rows]]) -> dict[str, Any]:
    return dict(
        (f"plot: {title}", dg.MetadataValue.md(item.markdown)) if isinstance(item, Plot) else (title, table(item))
        for title, item in items
        if item
    )


class Reporter:
    """Its generators count on each event having been stored by the time they are resumed, as in an op."""

    def __init__(self, names: Names, project: Project, instance: dg.DagsterInstance) -> None:
        self._names, self._project, self._instance = names, project, instance
        self.keys = names.keys(project)
        self._latest: dict[dg.AssetKey, dg.EventLogRecord | None] = {}

    def latest(self, key: dg.AssetKey) -> dg.EventLogRecord | None:
        """The asset's last materialization, in any partition."""
        if key not in self._latest:
            self._latest[key] = next(iter(self._instance.fetch_materializations(key, limit=1).records), None)
        return self._latest[key]

    def failed(self, asset: str) -> set[Node]:
        """The asset's nodes that Dagster shows in red."""
        key, project = self.keys[asset], self._project
        if project.is_partitioned(asset):
            statuses = self._instance.get_status_by_partition(key, project.partitions, self._names.partitions) or {}
            return {Node(asset, name) for name, status in statuses.items() if status == dg.AssetPartitionStatus.FAILED}
        for entry in (record.asset_entry for record in self._instance.get_asset_records([key])):
            run = entry.last_run_id and self._instance.get_run_by_id(entry.last_run_id)
            if (
                run
                and run.is_failure
                and run.run_id != (entry.last_materialization and entry.last_materialization.run_id)
            ):
                return {Node(asset)}
        return set()

    def shown(self, asset: str) -> dict[Node, str | None]:
        """The data version of each node that Dagster shows as materialized."""
        if not (latest := self.latest(self.keys[asset])):
            return {}
        records = {None: latest} if not self._project.is_partitioned(asset) else {}
        while not records.get(None) and (rest := [key for key in self._project.partitions if key not in records]):
            found = self._instance.fetch_materializations(dg.AssetRecordsFilter(self.keys[asset], rest), len(rest))
            records |= {record.partition_key: record for record in reversed(found.records)}  # type: ignore[misc]
            if not found.has_more:
                break
        versions = {Node(asset, key): _tag(record, DATA_VERSION) for key, record in records.items()}
        return versions | dict.fromkeys(self.failed(asset))

    def materializations(self, outcomes: Iterable[Outcome]) -> Iterator[dg.AssetMaterialization]:
        """For fresh nodes. Those of each asset come together, and the last of them has the totals."""
        by_asset = defaultdict(list)
        for outcome in outcomes:
            by_asset[outcome.node.asset].append(outcome)
        for asset in filter(by_asset.__contains__, self._project.assets):
            for outcome in by_asset[asset]:
                assert outcome.state.manifest
                yield self.materialization(outcome.state.manifest, outcome.cost, totals=outcome is by_asset[asset][-1])

    def materialization(self, manifest: Manifest, cost: Cost | None, *, totals: bool) -> dg.AssetMaterialization:
        asset, key = self._project.assets[manifest.asset], self.keys[manifest.asset]
        overall = self._totals(asset) if totals and manifest.partition else {}
        note = kept_fit_note(self._project, manifest)
        note = note and f"{note} To fit it again, launch the job {self._names.retraining_job(key)}."
        # The UI reads it from the last event alone, and it is the slowest entry to store.
        lineage = {"dagster/column_lineage": self._column_lineage(asset)} if totals else {}
        self._latest.pop(key, None)
        return dg.AssetMaterialization(
            key,
            description=note,
            partition=manifest.partition,
            metadata=({"fit kept": note} if note else {}) | overall | self._metadata(asset, manifest, cost) | lineage,
            tags=self._provenance(asset, manifest) | {_TOTALS: digest(repr(overall))},
        )

    def refreshed_totals(self, states: States) -> Iterator[dg.AssetMaterialization]:
        """An asset's overview shows its last event. Where that has other totals than the store, one is sent again."""
        last = {node.asset: s.manifest for node, s in states.items() if node.partition and s.condition == "fresh"}
        for asset, manifest in last.items():
            latest = self.latest(self.keys[asset])
            if manifest and latest and _tag(latest, _TOTALS) != digest(repr(self._totals(self._project.assets[asset]))):
                yield self.materialization(manifest, None, totals=True)

    def _totals(self, asset: Asset) -> dict[str, Any]:
        manifests: list[Manifest] = []
        for node in self._project.nodes([asset.kind if "comparison" in vars(type(asset)) else asset.key]):
            with suppress(LostManifestError):
                manifests += filter(None, [self._project.store.current(node)])
        counts = total_counts(manifest for manifest in manifests if manifest.asset == asset.key)
        numbers = _numbers(asset, counts)
        totals = {f"total {name}" if name in counts else f"overall {name}": value for name, value in numbers.items()}
        return _displayed(asset.comparison(manifests).items()) | {"dagster/row_count": _rows(counts)} | totals

    def _metadata(self, asset: Asset, manifest: Manifest, cost: Cost | None) -> dict[str, Any]:
        store = self._project.store
        numbers = _numbers(asset, manifest.counts) | {"stored bytes": store.manifests.stored_bytes(manifest)}
        metadata: dict[str, Any] = {name: v for name, v in manifest.report.items() if isinstance(v, str | int | float)}
        if manifest.partition:
            source = source_of(self._project.config, manifest.partition)
            numbers = {f"partition {name}": value for name, value in numbers.items()}
            metadata |= {name: value for name in ("language", "domain") if (value := getattr(source, name))}
            metadata["dagster/partition_row_count"] = _rows(manifest.counts)
        metadata |= numbers | _displayed([("splits", _splits(manifest)), *asset.details(manifest).items()])
        with suppress(UserError, ValueError):  # A damaged file is for `verify` to report. It only loses its plot here.
            metadata |= _displayed(asset.plots(manifest))
        return metadata | (_cost(cost) if cost else {}) | {"dagster/uri": str(store.manifests.path(manifest.id))}

    def _column_lineage(self, asset: Asset) -> dg.TableColumnLineage:
        upstream = [(self.keys[key], c.name) for key in asset.upstream for c in _columns(self._project.assets[key])]
        return dg.TableColumnLineage(
            {
                column.name: [
                    dg.TableColumnDep(*dep) for dep in upstream if dep[1] in (column.made_from or [column.name])
                ]
                for column in _columns(asset)
            }
        )

    def _provenance(self, asset: Asset, manifest: Manifest) -> dict[str, str]:
        """Without the inputs' versions Dagster goes by time, and calls an asset unsynced that is not."""
        tags = {
            DATA_VERSION: manifest.data_version,
            "dagster/data_version_is_user_provided": "true",
            "dagster/code_version": code_version(asset),
        }
        for key in [*map(self.keys.__getitem__, asset.upstream), *map(dg.AssetKey.from_user_string, asset.external)]:
            record, name = self.latest(key), key.to_user_string()
            tags[f"dagster/input_data_version/{name}"] = _tag(record, DATA_VERSION) or "INITIAL"
            tags[f"dagster/input_event_pointer/{name}"] = str(record.storage_id) if record else "NULL"
        return tags

    def evaluations(self, states: States, assets: Collection[str]) -> Iterator[dg.AssetCheckEvaluation]:
        """`up_to_date` for every asset, and the other checks of these `assets`."""
        by_asset: dict[str, dict[Node, State]] = defaultdict(dict)
        for node, state in states.items():
            by_asset[node.asset][node] = state
        for asset, own in by_asset.items():
            manifests = [state.manifest for state in own.values() if state.manifest]
            for check in checks_of(self._project, asset):
                verdicts = {m.partition: v for m in manifests for v in m.verdicts if v.name == check.name}
                if check is UP_TO_DATE:
                    yield self._freshness(asset, own)
                elif verdicts and asset in assets:
                    yield self._evaluation(asset, check, verdicts)

    def _freshness(self, asset: str, states: States) -> dg.AssetCheckEvaluation:
        stale = sorted((n for n, s in states.items() if s.condition != "fresh"), key=lambda n: states[n].condition)
        rows = [
            {"partition": node.partition or "", "state": states[node].condition, "reason": states[node].reason}
            for node in stale[:_ROWS_SHOWN]
        ]
        result = f"{stale[0]} is {rows[0]['state']}: {rows[0]['reason']}" if stale else "It is up to date."
        metadata = {"result": result} | _displayed([(f"{len(stale):,} not up to date", rows if len(rows) > 1 else [])])
        return self._event(asset, UP_TO_DATE, not stale, bool(rows) and rows[0]["state"] == "failed", metadata)

    def _evaluation(self, asset: str, check: Check, verdicts: Mapping[str | None, Verdict]) -> dg.AssetCheckEvaluation:
        keys = sorted(verdicts, key=lambda key: verdicts[key].passed)
        first = verdicts[keys[0]]
        metadata: dict[str, Any] = {"result": f"{keys[0]}: {first.detail}" if keys[0] else first.detail}
        if len(keys) > 1:
            failing = sum(not verdict.passed for verdict in verdicts.values())
            if not failing:
                metadata["result"] = f"It passes in all {len(keys):,} partitions."
            rows: Rows = [
                {"partition": str(k), "passed": verdicts[k].passed, "result": verdicts[k].detail} for k in keys
            ]
            metadata |= {"partitions that fail": failing, "by partition": table(rows[:_ROWS_SHOWN])}
        if not first.passed:
            metadata |= _displayed([("examples", [{"row": example} for example in first.examples])])
            metadata |= {"advice": check.advice} if check.advice else {}
        metadata["command"] = command_for(first, self._project.config.file)
        return self._event(asset, check, first.passed, check.blocking, metadata)

    def _event(self, asset: str, check: Check, passed: bool, severe: bool, metadata: Any) -> dg.AssetCheckEvaluation:
        # The engine does the blocking, a partition at a time. Dagster would fail every run for one partition's sake.
        severity = dg.AssetCheckSeverity.ERROR if severe else dg.AssetCheckSeverity.WARN
        return dg.AssetCheckEvaluation(
            self.keys[asset], check.name, passed, metadata, severity=severity, blocking=False
        )


def _tag(record: dg.EventLogRecord | None, name: str) -> str | None:
    return (record.asset_materialization.tags or {}).get(name) if record and record.asset_materialization else None


def _rows(counts: Mapping[str, int]) -> int:
    return counts.get("documents", counts.get("files", 0))


def _numbers(asset: Asset, counts: Mapping[str, int]) -> dict[str, float]:
    ratios = {name: round(value, 3) for name, value in asset.ratios(counts).items()}
    return {name: counts[name] for name in sorted(counts) if ":" not in name} | ratios


def _splits(manifest: Manifest) -> Sequence[Mapping[str, str | int]]:
    splits = manifest.breakdown("documents")
    names = [name for name in manifest.counts if splits.keys() & manifest.breakdown(name).keys()]
    rows = [{"split": split} | {name: manifest.breakdown(name).get(split, 0) for name in names} for split in splits]
    return rows if len(rows) > 1 else []


def _cost(cost: Cost) -> dict[str, float]:
    shown = {"seconds": round(cost.seconds, 2)}
    if cost.bytes_run:
        shown["MB per second"] = round(cost.bytes_run / cost.seconds / 1e6, 2)
    if units := cost.units_run + cost.units_reused:
        shown |= {"units of work": units, "percent reused": round(100 * cost.units_reused / units, 1)}
    return shown
