"""A plan as people read it: one table by asset, one by partition, and what is not fresh and why."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from data_assets.cli.display import table
from data_assets.pipeline.plan import State, explain_verdict
from data_assets.pipeline.project import Project
from data_assets.pipeline.retiring import leftovers
from data_assets.store.manifests import Manifest
from data_assets.store.refs import Node
from data_assets.terminal import printable

COLOURS = {"fresh": "green", "missing": "yellow", "outdated": "yellow", "failed": "red"}
_HEADLINE_COUNTS = ("files", "left_out", "dropped", "tokens", "truncated", "rejects")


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
        rows.append([asset, Text(", ").join(words), _holds(manifests), decimal(stored) if stored else "", checks])
    return table(["asset", "state", "holds", "size", "checks"], rows, numeric=["size", "checks"])


def _holds(manifests: list[Manifest]) -> str:
    if len(manifests) == 1 and (summary := manifests[0].report.get("summary")):
        return str(summary)
    counts = sum((Counter(manifest.counts) for manifest in manifests), Counter())
    if patches := counts["patches"]:
        return f"{patches:,} patches of {counts['tokens'] / patches:.2f} bytes on average"
    names = [name for name in _HEADLINE_COUNTS if counts[name]]
    if "documents" in counts and "tokens" not in names:
        names.insert(0, "documents")
    phrases = (f"{counts[name]:,} {name.removesuffix('s') if counts[name] == 1 else name}" for name in names)
    return ", ".join(phrases).replace("_", " ")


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
        return decimal(value) if count == "bytes" else f"{value:,}"

    partitions = dict.fromkeys(node.partition for node in states if node.partition)
    rows = ([partition, *(cell(partition, *column) for column in columns.values())] for partition in partitions)
    return table(["partition", *columns], rows, numeric=list(columns))


def state_line(node: Node, state: State) -> Text:
    return Text.assemble(f"{node} ", (state.condition, COLOURS[state.condition]), f": {printable(state.reason)}")


def warning_lines(node: Node, state: State, explained: set[tuple[str, str]]) -> list[Text]:
    """A check gets its examples and query for the first partition only, and is added to `explained`."""
    lines = []
    for verdict in state.manifest.verdicts if state.manifest else ():
        if not verdict.passed and not verdict.blocking:
            text = explain_verdict(verdict)
            shown = text.partition("\n")[0] if (node.asset, verdict.name) in explained else text
            lines.append(Text.assemble(f"{node} ", ("warning", "yellow"), printable(f": {shown}")))
            explained.add((node.asset, verdict.name))
    return lines


def leftover_lines(project: Project) -> list[Text]:
    names = leftover_names(project, leftovers(project))
    return [Text(f"No longer in the config, but served until a build retires it: {names}", "yellow")] if names else []


def leftover_names(project: Project, nodes: Iterable[Node]) -> str:
    kept = (None, *project.partitions)
    return ", ".join(dict.fromkeys(node.asset if node.partition in kept else str(node.partition) for node in nodes))
