"""What `status` prints."""

from typing import Any

from data_assets.cli.display import console, table
from data_assets.cli.overview import asset_table, leftover_lines, partition_table, state_line, warning_lines
from data_assets.pipeline.plan import Plan, causes, moved_on
from data_assets.pipeline.project import Project


def status_records(project: Project, plan: Plan) -> list[dict[str, Any]]:
    records = []
    for node, state in plan.states.items():
        record: dict[str, Any] = node._asdict() | {"state": state.condition, "reason": state.reason}
        if manifest := state.manifest:
            record |= {
                "data_version": manifest.data_version,
                "size": manifest.stored_bytes,
                "counts": manifest.counts,
                "report": manifest.report,
                "checks": {verdict.name: verdict.passed for verdict in manifest.verdicts},
                "data_moved_on": moved_on(plan, project, node),
            }
        records.append(record)
    return records


def print_status(project: Project, plan: Plan) -> None:
    lines = leftover_lines(project)
    explained: set[tuple[str, str]] = set()
    named = set(causes(plan, project))  # What follows from them is in the table.
    for node, state in plan.states.items():
        if node in named:
            lines.append(state_line(node, state))
        lines += warning_lines(node, state, explained)
    notes = [
        f"{node} stays as it is, though {', '.join(keys[:5])}{' and others' * (len(keys) > 5)} changed since it was "
        f"fitted. To fit it again: data-assets build --select {node} --retrain"
        for node, state in plan.states.items()
        if state.condition == "fresh" and (keys := moved_on(plan, project, node))
    ]
    output = console()
    output.print(asset_table(plan.states), "", partition_table(plan.states))
    if rows := _losses(plan, "raw", "left_out", listed="left_out"):
        output.print("", table(["partition", "left out", "entries", "for example"], rows, numeric=["entries"]))
    if rows := _losses(plan, "selection", "dropped", listed="examples"):
        output.print("", table(["partition", "dropped", "documents", "for example"], rows, numeric=["documents"]))
    if lines or notes:
        output.print("", *lines, *notes, sep="\n", soft_wrap=True)


def _losses(plan: Plan, asset: str, count: str, listed: str) -> list[list[str]]:
    """A row for each partition and reason. The reports have examples under `listed`."""
    return [
        [str(node.partition), reason, f"{manifest.counts[f'{count}:{reason}']:,}", ", ".join(examples)]
        for node, state in plan.states.items()
        if node.asset == asset and (manifest := state.manifest)
        for reason, examples in manifest.report.get(listed, {}).items()
    ]
