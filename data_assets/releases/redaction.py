"""What of a partition's text may travel: where a `map` step ran, only the kept documents as the last step left them.

A document that was dropped may never have reached the step that redacts, so its text stays behind too.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from data_assets.store import tables
from data_assets.store.copies import NEVER_PUSHED, public_settings
from data_assets.store.manifests import Manifest, Part
from data_assets.store.objects import File
from data_assets.store.side_files import ANNOTATION, TEXT_COLUMNS

# Of these kinds only the roles below travel. Later assets are made from kept text alone, and travel whole.
SENT_ROLES = {"chunks": ("documents", "rejects"), "selection": ("documents", "omitted", "dropped", ANNOTATION)}
TEXT_KINDS = (*NEVER_PUSHED, *SENT_ROLES)


def before_last_map(lineage: Mapping[str, Manifest]) -> list[Manifest]:
    """The last `map` step in a selection's lineage and the steps before it, or none."""
    steps = [manifest for manifest in lineage.values() if manifest.asset.kind == "steps"]
    return next((steps[place:] for place, step in enumerate(steps) if "map" in step.recipe.settings), [])


def may_quote(step: Manifest) -> bool:
    """Whether it is an annotation by the user's own code. The built-in ones give only labels and scores."""
    return ":" in step.recipe.settings.get("annotate", "")


def write_last_text(paths: Mapping[str, Path], target: Path) -> None:
    chunk = tables.read_parquet(paths["documents"])
    last = tables.read_parquet(paths["text"]) if "text" in paths else chunk
    rows = np.arange(len(chunk))
    omitted = tables.read_parquet(paths["omitted"], ["row"])["row"].to_numpy() if "omitted" in paths else []
    kept = pa.array(rows, mask=np.isin(rows, omitted))
    for name in (*TEXT_COLUMNS, "meta"):
        column = (chunk if name == "meta" else last)[name]
        chunk = chunk.set_column(chunk.column_names.index(name), name, column.take(kept))
    tables.write_parquet(chunk, target)


def write_numbers(paths: Mapping[str, Path], target: Path) -> None:
    """An annotation, with null for every value that could hold text."""
    table = tables.read_parquet(paths["column"])
    tables.write_parquet(pa.table([_numbers(each.combine_chunks()) for each in table.columns], table.schema), target)


def _numbers(values: pa.Array) -> pa.Array:
    if pa.types.is_struct(values.type):
        members = [_numbers(member) for member in values.flatten()]
        return pa.StructArray.from_arrays(members, fields=list(values.type), mask=values.is_null())
    return values if pa.types.is_primitive(values.type) else pa.nulls(len(values), values.type)


def without_examples(manifest: Manifest, listed: Sequence[dict[str, File]]) -> Manifest:
    """`listed` has the files that each part is to list."""
    quotes = manifest.asset.kind == "steps"
    return replace(
        manifest,
        recipe=replace(manifest.recipe, settings=public_settings(manifest)),
        report={} if quotes else manifest.report,
        verdicts=[
            # An error's message may quote the value that caused it.
            replace(
                each, examples=[], detail=each.detail.partition(":")[0] if "not run" in each.detail else each.detail
            )
            for each in manifest.verdicts
        ],
        parts=[
            Part(files, part.counts, {} if quotes else part.report)
            for part, files in zip(manifest.parts, listed, strict=True)
        ],
    )
