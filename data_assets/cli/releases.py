"""Releases, and the differences between two, as people read them."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from rich.text import Text

from data_assets.cli.display import console, some_of, table
from data_assets.store.layout import Store
from data_assets.store.manifests import total_counts
from data_assets.terminal import printable

if TYPE_CHECKING:
    from data_assets.releases.comparison import Difference

_NAMED_PARTITIONS = 5


def print_releases(store: Store) -> None:
    rows = []
    for release in store.releases.all():
        read = store.at(release.name).manifests.read
        kept = [read(manifest_id) for node, manifest_id in release.manifests if node.asset == "selection"]
        assets = ", ".join(dict.fromkeys(node.key.kind for node in release.served))
        created, documents = release.created[:16].replace("T", " "), total_counts(kept).get("documents", 0)
        rows.append([release.name, created, f"{len(kept):,}", f"{documents:,}", assets])
    headers = ["release", "made (UTC)", "partitions", "documents", "assets"]
    console().print(table(headers, rows, headers[2:4]) if rows else "There are no releases.")


def print_differences(differences: Sequence["Difference"]) -> None:
    names = sorted({name for each in differences for name in each.tokens})
    headers = ["partition", "added", "removed", "changed", *(f"{name} tokens" for name in names)]
    rows, lines, settings = [], [], defaultdict(list)
    for each in differences:
        tokens = [pair["after"] - pair["before"] if (pair := each.tokens.get(name)) else 0 for name in names]
        if any(counts := [each.added, each.removed, each.changed]) or any(tokens):
            rows.append([each.partition, *(f"{n:,}" for n in counts), *(f"{n:+,}" for n in tokens)])
        for change, ids in each.examples.items():
            steps = ", ".join(f"{count:,} by {step}" for step, count in each.removed_by.items()) * (change == "removed")
            lines.append(f"{each.partition} {change}: {steps}{'; ' * bool(steps)}for example {', '.join(ids)}")
        for setting in each.settings:
            settings[_described(**setting)].append(each.partition)
    for text, partitions in settings.items():
        where = f" (in {some_of(partitions, _NAMED_PARTITIONS)})" * (len(partitions) < len(differences))
        lines.append(text + where)
    output = console()
    output.print(table(headers, rows, headers[1:]) if rows else "The documents and token counts are the same.")
    if lines:
        output.print("", *(Text(printable(line)) for line in lines), sep="\n", soft_wrap=True)


def _described(asset: str, setting: str | None, before: Any, after: Any) -> str:
    old, new = ("unset" if value is None else json.dumps(value, ensure_ascii=False) for value in (before, after))
    if setting is None:
        return f"{asset} is gone" if after is None else f"{asset} is new: {new}"
    return f"{asset} {setting}: {old} -> {new}"
