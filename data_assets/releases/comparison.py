"""What differs between two states of a store. Chunks that have the same files in both are not read."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from data_assets.store.credentials import without_secrets
from data_assets.store.layout import Store
from data_assets.store.manifests import Manifest
from data_assets.store.objects import File
from data_assets.store.refs import Node
from data_assets.store.schema import Piece, Views
from data_assets.store.side_files import KEPT_ROLES
from data_assets.store.sql import create_view, cursor

_EXAMPLES = 3
GONE = "(source)"  # In place of a step, for a document that its source no longer has.

_COMPARE = f"""
SELECT change, step, count(*), min(id, {_EXAMPLES}) FROM (
    SELECT id,
        CASE WHEN before.id IS NULL THEN 'added' WHEN after.id IS NULL THEN 'removed' ELSE 'changed' END AS change,
        CASE WHEN after.id IS NULL THEN coalesce(drops.step, '{GONE}') END AS step
    FROM before FULL JOIN after USING (id) LEFT JOIN drops USING (id)
    WHERE before.content IS DISTINCT FROM after.content
) GROUP BY ALL ORDER BY count(*) DESC, step
"""


@dataclass
class Difference:
    """In one partition's kept documents, by id. One has changed if its text, its `meta` or its split has."""

    partition: str
    added: int = 0
    removed: int = 0
    changed: int = 0
    removed_by: dict[str, int] = field(default_factory=dict)  # By the step that drops them.
    examples: dict[str, list[str]] = field(default_factory=dict)  # Ids, for each of the three.
    tokens: dict[str, dict[str, int]] = field(default_factory=dict)  # By tokenizer: `before` and `after`.
    settings: list[dict[str, Any]] = field(default_factory=list)  # `asset`, `setting`, `before` and `after`.


def compare(before: Store, after: Store, views: Views) -> list[Difference]:
    for store in (before, after):
        store.require_pushed("selection")
    old, new = _manifests(before), _manifests(after)
    differences = []
    for partition in sorted({node.partition for node in {*old, *new} if node.partition}):
        difference = Difference(partition)
        sides = [{n.asset: m for n, m in side.items() if n.partition in (partition, None)} for side in (old, new)]
        for asset in sorted({*sides[0], *sides[1]}):
            pair = sides[0].get(asset), sides[1].get(asset)
            if asset.startswith("shards/"):
                counts = (manifest.counts.get("tokens", 0) if manifest else 0 for manifest in pair)
                difference.tokens[asset.partition("/")[2]] = dict(zip(("before", "after"), counts, strict=True))
            if all("raw" in side for side in sides):  # Every setting of a new partition would differ.
                difference.settings += _settings(asset, *pair)
        _count_documents(difference, (before, after), sides, views)
        differences.append(difference)
    return differences


def _manifests(store: Store) -> dict[Node, Manifest]:
    ids = store.release.manifests if store.release else [(node, ref.current) for node, ref in store.refs.all().items()]
    return {node: store.manifests.read(manifest_id) for node, manifest_id in ids if manifest_id}


def _settings(asset: str, *pair: Manifest | None) -> Iterator[dict[str, Any]]:
    def settings_of(manifest: Manifest) -> dict[str, Any]:
        own = {name: manifest.report[name] for name in ("revision", "commit") if manifest.report.get(name)}
        own |= {"files": manifest.data_version[:12]} if asset == "raw" else {}
        own |= {"fit": manifest.data_version[:12]} if manifest.is_fitted else {}
        return dict(without_secrets(manifest.recipe.settings)) | own

    old, new = (settings_of(manifest) if manifest else None for manifest in pair)
    if old is None or new is None:
        yield {"asset": asset, "setting": None, "before": old, "after": new}
        return
    for name in sorted({*old, *new}):
        if old.get(name) != new.get(name):
            yield {"asset": asset, "setting": name, "before": old.get(name), "after": new.get(name)}


def _count_documents(
    difference: Difference, stores: tuple[Store, Store], sides: list[dict[str, Manifest]], views: Views
) -> None:
    def identity(files: Mapping[str, File]) -> tuple[File | None, ...]:
        return tuple(map(files.get, KEPT_ROLES))

    chunks = [{identity(p.files): p for p in side["selection"].parts} if "selection" in side else {} for side in sides]
    old, new = (
        [Piece(difference.partition, "", part.files) for key, part in own.items() if key not in other]
        for own, other in (chunks, chunks[::-1])
    )
    if not old and not new:
        return
    with cursor(stores[1]) as connection:
        for name, store, pieces in zip(("before", "after"), stores, (old, new), strict=True):
            create_view(connection, views["kept"], pieces, store.objects.present)
            content = "(text_hash, split, hash(meta)) AS content"
            connection.execute(f"CREATE TEMP TABLE {name} AS SELECT id, {content} FROM kept; DROP VIEW kept")
        create_view(connection, views["dropped"], new, stores[1].objects.present)
        connection.execute("CREATE TEMP VIEW drops AS SELECT id, step FROM dropped")
        for change, step, count, ids in connection.execute(_COMPARE).fetchall():
            setattr(difference, change, getattr(difference, change) + count)
            difference.removed_by |= {step: count} if step else {}
            difference.examples[change] = [*difference.examples.get(change, ()), *ids][:_EXAMPLES]
