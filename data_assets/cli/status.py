"""A plan as people read it: one table by asset, one by partition, and what is not fresh and why."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from data_assets.cli.display import console, some_of, table
from data_assets.engine.checks import explain
from data_assets.engine.plan import Plan, State, causes, kept_fit_note, leftovers, moved_on
from data_assets.engine.project import Project
from data_assets.store.layout import Store
from data_assets.store.manifests import Manifest, Verdict
from data_assets.store.refs import Node
from data_assets.terminal import printable

COLOURS = {"fresh": "green", "missing": "yellow", "outdated": "yellow", "failed": "red"}


def asset_table(project: Project, states: Mapping[Node, State], built: Mapping[str, int] | None = None) -> Table:
    """With `built`, it says how many of each asset's partitions a build has just made."""
    by_asset = defaultdict(list)
    for node, state in states.items():
        by_asset[node.asset].append(state)
    rows: list[list[str | Text]] = []
    for name, asset in project.assets.items():
        conditions = Counter(state.condition for state in by_asset[name])
        words = [
            Text(f"{n} {word}" if asset.scope == "partition" else word, COLOURS[word]) for word, n in conditions.items()
        ]
        manifests = [state.manifest for state in by_asset[name] if state.manifest]
        verdicts = [verdict.passed for manifest in manifests for verdict in manifest.verdicts]
        checks = Text(f"{sum(verdicts)}/{len(verdicts)}" if verdicts else "", "green" if all(verdicts) else "red")
        stored = sum(map(project.store.manifests.stored_bytes, manifests))
        made = [] if built is None else [f"{built[name]:,}" if built.get(name) else ""]
        size = decimal(stored) if stored else ""
        if words:
            rows.append([name, Text(", ").join(words), *made, asset.summary(manifests), size, checks])
    headers = ["asset", "state", *([] if built is None else ["built"]), "holds", "size", "checks"]
    return table(headers, rows, numeric=["built", "size", "checks"])


def _partition_table(project: Project, states: Mapping[Node, State]) -> Table:
    columns = {title: (key, count) for key, a in project.assets.items() for title, count in a.by_partition.items()}

    def cell(partition: str, asset: str, count: str) -> str:
        if not (state := states.get(Node(asset, partition))) or not state.manifest:
            return "-"
        value = state.manifest.counts.get(count, 0)
        return decimal(value) if count == "bytes" else f"{value:,}"

    rows = ([key, *(cell(key, *column) for column in columns.values())] for key in project.partitions)
    return table(["partition", *columns], rows, numeric=list(columns))


def _detail_tables(project: Project, manifests: Iterable[Manifest]) -> Iterator[Table]:
    by_title: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for manifest in manifests:
        for title, rows in project.assets[manifest.asset].details(manifest).items():
            by_title[title] += [({"partition": manifest.partition} if manifest.partition else {}) | {**r} for r in rows]
    for listed in filter(None, by_title.values()):
        cells = ([value if isinstance(value, str) else f"{value:,}" for value in row.values()] for row in listed)
        yield table(list(listed[0]), cells, [name for name, value in listed[0].items() if not isinstance(value, str)])


def state_line(node: Node, state: State) -> Text:
    return Text.assemble(f"{node} ", (state.condition, COLOURS[state.condition]), f": {printable(state.reason)}")


def warning_lines(project: Project, states: Mapping[Node, State]) -> Iterator[Text]:
    """Each check that warns is explained once, with the examples and query of its first partition."""
    warned: dict[tuple[str, str], dict[Node, Verdict]] = defaultdict(dict)
    for node in sorted(states, key=lambda node: node.partition or ""):
        for verdict in manifest.verdicts if (manifest := states[node].manifest) else ():
            if not verdict.passed and not verdict.blocking:
                warned[node.asset, verdict.name][node] = verdict
    for first, *others in (verdicts.items() for verdicts in warned.values()):
        node, text = first[0], explain(first[1], project.checks[first[0].asset])
        if others:
            text += "\n  It also warns in " + some_of([str(other.partition) for other, _ in others]) + "."
        yield Text.assemble(f"{node} ", ("warning", "yellow"), printable(f": {text}"))


def leftover_lines(project: Project) -> list[Text]:
    names = leftover_names(project, leftovers(project))
    return [Text(f"No longer in the config, but served until a build retires it: {names}", "yellow")] if names else []


def leftover_names(project: Project, nodes: Iterable[Node]) -> str:
    kept = (None, *project.partitions)
    return ", ".join(dict.fromkeys(node.asset if node.partition in kept else str(node.partition) for node in nodes))


def status_records(project: Project, plan: Plan) -> list[dict[str, Any]]:
    records, stale = [], set(plan.stale)
    for node, state in plan.states.items():
        record: dict[str, Any] = node._asdict() | {"state": state.condition, "reason": state.reason}
        if manifest := state.manifest:
            record |= _facts(project.store, manifest) | {"data_moved_on": moved_on(project, manifest, stale)}
        records.append(record)
    return records


def _facts(store: Store, manifest: Manifest) -> dict[str, Any]:
    return {
        "data_version": manifest.data_version,
        "size": store.manifests.stored_bytes(manifest),
        "counts": manifest.counts,
        "report": manifest.report,
        "checks": {verdict.name: verdict.passed for verdict in manifest.verdicts},
    }


def stored_records(store: Store) -> list[dict[str, Any]]:
    """With no config, nothing is known to be fresh: an asset is served, or its last build failed."""
    records = []
    for node, ref in store.refs.all().items():
        if ref.latest or ref.failure:
            failed = ref.failure or ref.latest != ref.current
            reason = ref.failure.message if ref.failure else "its last build failed a check" * bool(failed)
            facts = _facts(store, store.manifests.read(ref.current)) if ref.current else {}
            records.append(node._asdict() | {"state": "failed" if failed else "served", "reason": reason} | facts)
    return records


def print_stored(store: Store) -> None:
    by_asset, rows, lines = defaultdict(list), [], []
    for record in stored_records(store):
        by_asset[record["asset"]].append(record)
        if record["reason"]:
            lines.append(state_line(Node(record["asset"], record["partition"]), State("failed", record["reason"])))
    for asset, records in by_asset.items():
        states = Counter(record["state"] for record in records)
        counts = sum((Counter(record.get("counts")) for record in records), Counter[str]())
        verdicts = [passed for record in records for passed in record.get("checks", {}).values()]
        rows.append(
            [
                asset,
                ", ".join(f"{n} {word}" if records[0]["partition"] else word for word, n in states.items()),
                ", ".join(f"{counts[name]:,} {name}" for name in ("documents", "tokens", "patches") if counts[name]),
                decimal(sum(record.get("size", 0) for record in records)),
                f"{sum(verdicts)}/{len(verdicts)}" if verdicts else "",
            ]
        )
    note = f"This is release {store.release.name}." if store.release else "Only the config tells what is outdated."
    listed = table(["asset", "state", "holds", "size", "checks"], rows, numeric=["size", "checks"])
    console().print(listed, "", *lines, note, sep="\n")


def print_status(project: Project, plan: Plan) -> None:
    lines = leftover_lines(project)
    lines += [state_line(node, plan.states[node]) for node in causes(plan, project)]  # The table has what follows.
    lines += warning_lines(project, plan.states)
    manifests, stale = [state.manifest for state in plan.states.values() if state.manifest], set(plan.stale)
    for node, state in plan.states.items():
        if state.condition == "fresh" and state.manifest and (note := kept_fit_note(project, state.manifest, stale)):
            lines.append(Text(f"{note} To fit it again: data-assets build --select {node} --retrain"))
    output = console()
    output.print(asset_table(project, plan.states), "", _partition_table(project, plan.states))
    for details in _detail_tables(project, manifests):
        output.print("", details)
    if lines:
        output.print("", *lines, sep="\n", soft_wrap=True)
