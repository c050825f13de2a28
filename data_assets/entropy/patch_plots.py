"""What Dagster shows of patches: their sizes, and the start of one document."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from data_assets import plots
from data_assets.plots import Plot
from data_assets.store.layout import Store
from data_assets.store.manifests import Manifest
from data_assets.store.tables import map_arrow, ragged

_VALUES_PER_CHUNK = 200_000
_LONGEST_PATCH = 16
_SAMPLE_COLUMNS, _SAMPLE_ROWS = 52, 4
_BLANKS = {" ": "·", "\n": "↵", "\t": "→"}


def size_plot(paths: Sequence[Path]) -> Plot:
    columns = (np.from_dlpack(map_arrow(path)["patch_lengths"].values) for path in paths)
    sizes = np.concatenate([column[:: len(column) // _VALUES_PER_CHUNK + 1] for column in columns])
    counts = np.bincount(np.minimum(sizes, _LONGEST_PATCH).astype(np.uint8))
    labels = [*map(str, range(_LONGEST_PATCH)), f"{_LONGEST_PATCH}+"]
    return plots.histogram("Patches by size, in bytes", {labels[n]: int(counts[n]) for n in range(1, len(counts))})


def sample_plot(store: Store, manifest: Manifest) -> Plot:
    """The start of one document. Patches are shaded in turn, under a bar for the entropy that led to each byte."""
    index = next(index for index, part in enumerate(manifest.parts) if part.documents)
    sources = {"patches": manifest} | {
        role: store.manifests.read(manifest_id)
        for role, manifest_id in manifest.recipe.inputs.items()
        if role in ("byte_shards", "entropies")
    }
    batches = {role: map_arrow(store.objects.path(m.parts[index].files[role])) for role, m in sources.items()}
    shown = _SAMPLE_COLUMNS * _SAMPLE_ROWS
    data, offsets = ragged(batches["byte_shards"]["text"])
    row = int(np.argmax(np.minimum(np.diff(offsets), shown)))  # The first that fills the picture.
    head = data[offsets[row] : offsets[row + 1]][:shown].tobytes().decode(errors="ignore")
    # Byte `i` is token `i + 1`, which entropy `i` predicts.
    ends = np.cumsum(np.from_dlpack(batches["patches"]["patch_lengths"][row].values)[: shown + 1])
    patch_of = np.searchsorted(ends, np.arange(1, len(head.encode()) + 1), "right")
    entropies = np.from_dlpack(batches["entropies"]["entropies"][row].values) if "entropies" in batches else None

    def place(position: int) -> tuple[int, int]:
        line, column = divmod(position, _SAMPLE_COLUMNS)
        return plots.MARGIN + 8 * column, 54 + 44 * line

    shapes = []
    for position, patch in enumerate(patch_of):
        x, y = place(position)
        if patch % 2:
            shapes.append(plots.box(x, y, 8, 16, plots.PALE))
        if entropies is not None:
            height = 22 * min(float(entropies[position]) / 4, 1)
            starts = position == 0 or patch != patch_of[position - 1]
            shapes.append(plots.box(x + 1, y - 1 - height, 6, height, plots.ORANGE if starts else plots.BLUE))
    shapes.append('<g font-family="monospace" font-size="12">')
    position = 0
    for character in head:
        (x, y), size = place(position), len(character.encode())
        shapes.append(plots.text(x + 4 * size, y + 12, _BLANKS.get(character, character), "middle"))
        position += size
    bottom = place(max(position - 1, 0))[1] + 34
    legend = "" if entropies is None else " Bars: entropy, to 4 nats. Orange starts a patch."
    shapes.append("</g>" + plots.text(plots.MARGIN, bottom, f"Shading: patches.{legend}"))
    return plots.image(f"Document {batches['byte_shards']['id'][row].as_py()}", bottom + 10, shapes)
