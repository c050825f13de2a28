"""The engine's outcomes as Dagster events, as complete as those that Dagster makes for a step's own asset."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import dagster as dg

# Not exported, and the only way to tie a check to the materialization of one partition.
from dagster._core.definitions.asset_checks.asset_check_evaluation import AssetCheckEvaluationTargetMaterializationData

from data_assets.orchestration.columns import asset_key
from data_assets.orchestration.home import note_recorded, read_ledger
from data_assets.orchestration.metadata import check_metadata, materialization_metadata
from data_assets.orchestration.plots import compression_plot
from data_assets.pipeline.build import Outcome
from data_assets.pipeline.project import Project
from data_assets.store.manifests import LostManifestError, Manifest, Verdict
from data_assets.store.refs import Node
from data_assets.store.snapshots import kind_of

Event = dg.AssetMaterialization | dg.AssetCheckEvaluation | dg.AssetObservation
_DATA_VERSION = "dagster/data_version"


def code_version(project: Project, asset: str) -> str:
    return "fitted" if project.is_fitted(asset) else str(project.stages[asset].version)


def _severity(verdict: Verdict) -> dg.AssetCheckSeverity:
    return dg.AssetCheckSeverity.ERROR if verdict.blocking else dg.AssetCheckSeverity.WARN


class Reporter:
    """Its generators count on each event having been stored by the time they are resumed, as in an op."""

    def __init__(self, project: Project, instance: dg.DagsterInstance, awaited: Iterable[Node] = ()) -> None:
        """The run has promised to materialize the `awaited` nodes, so they are reported even if nothing is new."""
        self._awaited = set(awaited)
        self._project, self._instance, self._home = project, instance, Path(instance.root_directory)
        self._recorded = read_ledger(self._home)
        self._records: dict[Node, dg.EventLogRecord | None] = {}
        self._last: dict[str, Manifest] = {}  # What this step last reported of each asset.

    def events(self, outcome: Outcome) -> Iterator[Event]:
        """What Dagster has yet to hear of a node that is not the step's own."""
        node, state = outcome.node, outcome.state
        untold = state.manifest and (node in self._awaited or state.manifest.id not in self._recorded)
        if state.manifest and (outcome.effort or (state.condition == "fresh" and untold)):
            yield dg.AssetMaterialization(
                asset_key(node.asset),
                partition=node.partition,
                metadata=materialization_metadata(self._project, state.manifest, outcome.effort),
                tags=self._versions(node, state.manifest),
            )
            self._records.pop(node, None)
            yield from (self._evaluation(node, verdict) for verdict in state.manifest.verdicts)
            self._note(state.manifest)
        elif state.condition == "failed":
            yield dg.AssetObservation(asset_key(node.asset), partition=node.partition, metadata={"error": state.reason})

    def result(self, outcome: Outcome, manifest: Manifest, checks: set[str]) -> Iterator[dg.MaterializeResult[None]]:
        """A step's own asset, with the checks that its definition has."""
        yield dg.MaterializeResult(
            metadata=materialization_metadata(self._project, manifest, outcome.effort),
            data_version=dg.DataVersion(manifest.data_version),
            check_results=[
                dg.AssetCheckResult(
                    check_name=verdict.name,
                    passed=verdict.passed,
                    severity=_severity(verdict),
                    metadata=check_metadata(verdict),
                )
                for verdict in manifest.verdicts
                if verdict.name in checks
            ],
        )
        self._note(manifest)

    def finish(self) -> Iterator[Event]:
        """What spans partitions, once at the end of a step."""
        project = self._project
        for manifest in self._last.values():
            if manifest.partition and manifest.verdicts:
                self._repeat_hidden_failures(manifest)
        if "shards" in map(kind_of, self._last):
            current = map(project.store.current, project.nodes(["shards"]))
            if plot := compression_plot([manifest for manifest in current if manifest]):
                metadata = {"plot: bytes per token": dg.MetadataValue.md(plot)}
                for asset in project.assets_named(["tokenizer"]):
                    yield dg.AssetObservation(asset_key(asset), metadata=metadata)

    def _repeat_hidden_failures(self, last: Manifest) -> None:
        """The graph shows a check as it last ran in any partition, so one that passed would hide one that failed.

        A run may evaluate a check only once for a partition, so the reminder belongs to no run and no partition.
        """
        store, passed = self._project.store, {verdict.name for verdict in last.verdicts if verdict.passed}
        failures: dict[str, dict[str, Verdict]] = {}
        for node in self._project.nodes([last.asset]):
            with suppress(LostManifestError):
                manifest_id = store.refs.get(node).latest
                for verdict in store.manifests.read(manifest_id).verdicts if manifest_id else ():
                    if not verdict.passed and verdict.name in passed:
                        failures.setdefault(verdict.name, {})[str(node.partition)] = verdict
        for verdicts in failures.values():
            reminder = self._evaluation(Node(last.asset), next(iter(verdicts.values())))
            metadata = {"fails in": dg.MetadataValue.text(", ".join(verdicts)), **reminder.metadata}
            self._instance.report_runless_asset_event(reminder.with_metadata(metadata))

    def _note(self, manifest: Manifest) -> None:
        note_recorded(self._home, manifest)
        self._last[manifest.asset] = manifest

    def _record_of(self, node: Node) -> dg.EventLogRecord | None:
        """The last materialization of the node or, if it names no partition, of any."""
        wanted = dg.AssetRecordsFilter(asset_key(node.asset), [node.partition] if node.partition else None)
        if node not in self._records or not (node.partition or self._project.is_fitted(node.asset)):
            self._records[node] = next(iter(self._instance.fetch_materializations(wanted, limit=1).records), None)
        return self._records[node]

    def _versions(self, node: Node, manifest: Manifest) -> dict[str, str]:
        """Without the inputs' versions Dagster goes by time, and calls an asset unsynced that is not."""
        tags = {
            _DATA_VERSION: manifest.data_version,
            "dagster/data_version_is_user_provided": "true",
            "dagster/code_version": code_version(self._project, node.asset),
        }
        for asset in self._project.stages[node.asset].upstream:
            record = self._record_of(Node(asset, None if self._project.is_fitted(asset) else node.partition))
            if record and (version := (record.event_log_entry.tags or {}).get(_DATA_VERSION)):
                tags[f"dagster/input_data_version/{asset}"] = version
                tags[f"dagster/input_event_pointer/{asset}"] = str(record.storage_id)
        return tags

    def _evaluation(self, node: Node, verdict: Verdict) -> dg.AssetCheckEvaluation:
        record = self._record_of(node)
        return dg.AssetCheckEvaluation(
            asset_key(node.asset),
            verdict.name,
            verdict.passed,
            check_metadata(verdict),
            AssetCheckEvaluationTargetMaterializationData(
                storage_id=record.storage_id, run_id=record.run_id, timestamp=record.timestamp
            )
            if record
            else None,
            _severity(verdict),
            blocking=verdict.blocking,
            partition=node.partition,
        )
