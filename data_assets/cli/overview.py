"""A plan as people read it: one table by asset, one by partition, and what is not fresh and why."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from rich.table import Table
from rich.text import Text

from data_assets.cli.display import table
from data_assets.cli.text import printable, size
from data_assets.pipeline.plan import State, explain_verdict
from data_assets.store.manifests import Manifest
from data_assets.store.refs import Node

COLOURS = {"fresh": "green", "missing": "yellow", "outdated": "yellow", "failed": "red"}
_HEADLINE_COUNTS = ("files", "left_out", "dropped", "tokens", "truncated", "patches", "rejects")


def asset_table(states: Mapping[Node, State]) -> Table:
    by_asset = defaultdict(list)
    for node, state in states.items():
        by_asset[node.asset].append((node, state))
    rows: list[list[str | Text]] = []
    for asset, entries in by_asset.items():
        conditions = Counter(state.condition for _, state in entries)
        partitioned = entries[0][0].partition is not None
        words = [Text(f"{n} {name}" if partitioned else name, COLOURS[name]) for name, n in conditions.items()]
        manifests = [state.manifest for _, state in entries if state.manifest]
        verdicts = [verdict.passed for manifest in manifests for verdict in manifest.verdicts]
        checks = Text(f"{sum(verdicts)}/{len(verdicts)}" if verdicts else "", "green" if all(verdicts) else "red")
        stored = sum(manifest.stored_bytes for manifest in manifests)
        rows.append([asset, Text(", ").join(words), _holds(manifests), size(stored) if stored else "", checks])
    return table(["asset", "state", "holds", "size", "checks"], rows, numeric=["size", "checks"])


def _holds(manifests: list[Manifest]) -> str:
    if len(manifests) == 1 and (summary := manifests[0].report.get("summary")):
        return str(summary)
    counts = sum((Counter(manifest.counts) for manifest in manifests), Counter())
    names = [name for name in _HEADLINE_COUNTS if counts[name]]
    if "documents" in counts and not {"tokens", "patches"} & set(names):
        names.insert(0, "documents")
    return ", ".join(f"{counts[name]:,} {name.replace('_', ' ')}" for name in names)


def partition_table(states: Mapping[Node, State]) -> Table:
    columns = {"documents": ("selection", "documents"), "text": ("selection", "bytes")}
    for asset in dict.fromkeys(node.asset for node in states):
        if asset.startswith("shards/"):
            columns[f"{asset.removeprefix('shards/')} tokens"] = (asset, "tokens")
        elif asset == "patches":
            columns["patches"] = (asset, "patches")

    def cell(partition: str, asset: str, count: str) -> str:
        if not (state := states.get(Node(asset, partition))) or not state.manifest:
            return "-"
        value = state.manifest.counts.get(count, 0)
        return size(value) if count == "bytes" else f"{value:,}"

    partitions = dict.fromkeys(node.partition for node in states if node.partition)
    rows = ([partition, *(cell(partition, *column) for column in columns.values())] for partition in partitions)
    return table(["partition", *columns], rows, numeric=list(columns))


def state_line(node: Node, state: State) -> Text:
    return Text.assemble(f"{node} ", (state.condition, COLOURS[state.condition]), f": {printable(state.reason)}")


def warning_lines(node: Node, state: State) -> list[Text]:
    return [
        Text.assemble(f"{node} ", ("warning", "yellow"), printable(f": {explain_verdict(verdict)}"))
        for verdict in (state.manifest.verdicts if state.manifest else ())
        if not verdict.passed and not verdict.blocking
    ]
