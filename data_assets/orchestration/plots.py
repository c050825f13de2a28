"""What each asset's plots show. Each reads a few columns of a few chunks, however large the partition is."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from data_assets.orchestration import svg
from data_assets.store.layout import Store
from data_assets.store.manifests import Manifest
from data_assets.store.snapshots import kind_of
from data_assets.store.tables import map_arrow, ragged, read_parquet

_CHUNKS = 8
_VALUES_PER_CHUNK = 200_000
_LONGEST_PATCH = 16
_CURVE_POINTS = 200
_MOST_PARTITIONS = 24
_SAMPLE_COLUMNS, _SAMPLE_ROWS = 52, 4
_BLANKS = {" ": "·", "\n": "↵", "\t": "→"}


def plots(store: Store, manifest: Manifest) -> Iterator[tuple[str, str]]:
    """Pairs of a metadata key and a Markdown image."""
    kind, report = kind_of(manifest.asset), manifest.report
    if kind == "entropy_model":
        if losses := [point for point in report.get("loss_curve") or () if point[1] is not None]:
            yield "loss curve", svg.curve("Training loss, bits per byte", losses[:: len(losses) // _CURVE_POINTS + 1])
        if scores := {key: {"": bits} for key, bits in (report.get("bits_per_byte") or {}).items() if bits is not None}:
            yield "bits per byte", _by_partition("Bits per byte", scores)
    elif kind == "selection" and manifest.counts.get("dropped"):
        reasons = {
            name.removeprefix("dropped:"): n for name, n in manifest.counts.items() if name.startswith("dropped:")
        }
        counts = {"kept": {"kept": manifest.counts.get("documents", 0)}}
        counts |= {reason: {"dropped": n} for reason, n in sorted(reasons.items(), key=lambda item: -item[1])}
        yield "kept and dropped", svg.bars("Documents kept, and dropped by reason", counts)
    elif not manifest.counts.get("documents"):
        return
    elif kind == "chunks":
        paths, note = _some_files(store, manifest, "documents")
        columns = (read_parquet(path, ["bytes"])["bytes"] for path in paths)
        sizes = [_view(column.combine_chunks()) for column in columns]
        yield "lengths", _lengths(f"Documents by length in bytes{note}", np.concatenate(sizes))
    elif kind == "shards":
        paths, note = _some_files(store, manifest, "shards")
        lengths = [_view(map_arrow(path)["length"]) for path in paths]
        yield "lengths", _lengths(f"Documents by length in tokens{note}", np.concatenate(lengths))
    elif kind == "patches":
        yield "patch sizes", _patch_sizes(_some_files(store, manifest, "patches")[0])
        yield "sample", _sample(store, manifest)


def compression_plot(shards: Sequence[Manifest]) -> str | None:
    ratios: dict[str, dict[str, float]] = {}
    for manifest in shards:
        if tokens := manifest.counts.get("tokens"):
            tokenizer = manifest.asset.partition("/")[2]
            ratios.setdefault(str(manifest.partition), {})[tokenizer] = manifest.counts["bytes"] / tokens
    return _by_partition("Bytes per token", ratios) if ratios else None


def _by_partition(title: str, values: dict[str, dict[str, float]]) -> str:
    keys = sorted(values, key=lambda key: min(values[key].values()))
    if len(keys) > _MOST_PARTITIONS:
        title += f": the lowest and highest of {len(keys)} partitions"
        keys = keys[: _MOST_PARTITIONS // 2] + keys[-_MOST_PARTITIONS // 2 :]
    return svg.bars(title, {key: values[key] for key in keys})


def _view(column: pa.Array) -> NDArray[Any]:
    return np.from_dlpack(column)  # `to_numpy` imports pandas, which takes longer than all the plots.


def _some_files(store: Store, manifest: Manifest, role: str) -> tuple[list[Path], str]:
    """Files from across the partition, and a note for the title if those are not all."""
    parts = [part for part in manifest.parts if part.counts.get("documents")]
    chosen = parts[:: (len(parts) - 1) // _CHUNKS + 1]
    note = f" ({len(chosen)} of {len(parts):,} chunks)" if len(chosen) < len(parts) else ""
    return [store.objects.path(part.files[role]) for part in chosen], note


def _lengths(title: str, lengths: NDArray[Any]) -> str:
    powers = np.ceil(np.log2(np.maximum(lengths, 1))).astype(int)
    step = 1 if np.ptp(powers) < 16 else 2  # As many bars as there is room to label.
    counts = np.bincount(-(-powers // step))
    first = int(np.flatnonzero(counts)[0])
    return svg.histogram(title, {_power(step * index): int(counts[index]) for index in range(first, len(counts))})


def _power(exponent: int) -> str:
    return f"{1 << exponent % 10}{('', 'k', 'M', 'G')[exponent // 10]}"


def _patch_sizes(paths: Sequence[Path]) -> str:
    columns = (_view(map_arrow(path)["patch_lengths"].values) for path in paths)
    sizes = np.concatenate([column[:: len(column) // _VALUES_PER_CHUNK + 1] for column in columns])
    counts = np.bincount(np.minimum(sizes, _LONGEST_PATCH).astype(np.uint8))
    labels = [*map(str, range(_LONGEST_PATCH)), f"{_LONGEST_PATCH}+"]
    return svg.histogram("Patches by size, in bytes", {labels[n]: int(counts[n]) for n in range(1, len(counts))})


def _sample(store: Store, manifest: Manifest) -> str:
    """The start of one document. Patches are shaded in turn, under a bar for the entropy that led to each byte."""
    index = next(index for index, part in enumerate(manifest.parts) if part.counts.get("documents"))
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
    ends = np.cumsum(_view(batches["patches"]["patch_lengths"][row].values)[: shown + 1])
    patch_of = np.searchsorted(ends, np.arange(1, len(head.encode()) + 1), "right")
    entropies = _view(batches["entropies"]["entropies"][row].values) if "entropies" in batches else None

    def place(position: int) -> tuple[int, int]:
        line, column = divmod(position, _SAMPLE_COLUMNS)
        return svg.MARGIN + 8 * column, 54 + 44 * line

    shapes = []
    for position, patch in enumerate(patch_of):
        x, y = place(position)
        if patch % 2:
            shapes.append(svg.box(x, y, 8, 16, svg.PALE))
        if entropies is not None:
            height = 22 * min(float(entropies[position]) / 4, 1)
            starts = position == 0 or patch != patch_of[position - 1]
            shapes.append(svg.box(x + 1, y - 1 - height, 6, height, svg.ORANGE if starts else svg.BLUE))
    shapes.append('<g font-family="monospace" font-size="12">')
    position = 0
    for character in head:
        (x, y), size = place(position), len(character.encode())
        shapes.append(svg.text(x + 4 * size, y + 12, _BLANKS.get(character, character), "middle"))
        position += size
    bottom = place(max(position - 1, 0))[1] + 34
    legend = "" if entropies is None else " Bars: entropy, to 4 nats. Orange starts a patch."
    shapes.append("</g>" + svg.text(svg.MARGIN, bottom, f"Shading: patches.{legend}"))
    return svg.image(f"Document {batches['byte_shards']['id'][row].as_py()}", bottom + 10, shapes)
