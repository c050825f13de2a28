"""Small charts as SVG images inside Markdown. Every label is escaped, so that users' text stays text."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

from data_assets.store.layout import Store
from data_assets.store.manifests import Manifest

WIDTH, MARGIN = 440, 12
INK, PALE, BLUE, ORANGE = "#30354a", "#dfe3fa", "#4f43dd", "#d9730d"
_COLOURS = (BLUE, ORANGE, "#1a9b6c", "#b8399a")
_TOP, _BASE = 46, 126  # Of a chart's plot.
_CHUNKS = 8
_BINS = 10
_MOST_PARTITIONS = 24


class Plot(NamedTuple):
    markdown: str


def image(title: str, height: int, shapes: Iterable[str]) -> Plot:
    """It brings its own background, so that it reads in the UI's light and dark themes."""
    markup = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" '
        f'font-family="sans-serif" font-size="10" fill="{INK}"><rect width="100%" height="100%" rx="6" fill="#fff"/>'
        f'<g font-size="12" font-weight="bold">{text(MARGIN, 20, title)}</g>{"".join(shapes)}</svg>'
    )
    return Plot(f"![plot](data:image/svg+xml;base64,{base64.b64encode(markup.encode()).decode()})")


def text(x: float, y: float, label: str, anchor: str = "start") -> str:
    shown = "".join(character if character.isprintable() else "�" for character in label)
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(shown)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str = BLUE) -> str:
    return f'<rect x="{x:.0f}" y="{y:.1f}" width="{width:.0f}" height="{height:.1f}" fill="{colour}"/>'


def histogram(title: str, counts: Mapping[str, int]) -> Plot:
    """Each bar is labelled with its bin and its share."""
    step = min((WIDTH - 2 * MARGIN) / len(counts), 60)
    tallest, total = max(counts.values()), sum(counts.values())
    shapes = [box(MARGIN, _BASE, WIDTH - 2 * MARGIN, 1, PALE)]
    for index, (label, count) in enumerate(counts.items()):
        left, height = MARGIN + index * step, max((_BASE - _TOP) * count / tallest, 1 if count else 0)
        shapes += [box(left + 1, _BASE - height, step - 2, height), text(left + step / 2, _BASE + 14, label, "middle")]
        if count >= total / 100:
            shapes.append(text(left + step / 2, _BASE - height - 3, f"{count / total:.0%}", "middle"))
    return image(title, _BASE + 24, shapes)


def curve(title: str, points: Sequence[Sequence[float]]) -> Plot:
    left, right = MARGIN + 28, WIDTH - MARGIN
    first, last = points[0][0], points[-1][0]
    low, high = min(y for _, y in points), max(y for _, y in points)
    path = " ".join(
        f"{left + (right - left) * (x - first) / (last - first or 1):.0f},"
        f"{_BASE - (_BASE - _TOP) * (y - low) / (high - low or 1):.1f}"
        for x, y in points
    )
    shapes = [f'<polyline points="{path}" fill="none" stroke="{BLUE}" stroke-width="2"/>']
    for y, value in ((_TOP, high), (_BASE, low)):
        shapes[:0] = [box(left, y, right - left, 1, PALE), text(left - 4, y + 4, f"{value:.2f}", "end")]
    shapes += [text(left, _BASE + 16, f"step {first:,.0f}"), text(right, _BASE + 16, f"{last:,.0f}", "end")]
    return image(title, _BASE + 24, shapes)


def bars(title: str, groups: Mapping[str, Mapping[str, float]]) -> Plot:
    """A heading for each group, and a row for each value. Rows with the same inner name share a colour."""
    names = list(dict.fromkeys(name for values in groups.values() for name in values))
    longest = max(value for values in groups.values() for value in values.values()) or 1
    room = max(WIDTH - 2 * MARGIN - 60 - 6 * max(map(len, names)), 40)
    y, shapes = 30, []
    for group, values in groups.items():
        shapes.append(text(MARGIN, y + 10, group))
        y += 14
        for name, value in values.items():
            length = max(room * value / longest, 1)
            figure = f"{value:,}" if isinstance(value, int) else f"{value:.2f}"
            shapes.append(box(MARGIN, y, length, 10, _COLOURS[names.index(name) % len(_COLOURS)]))
            shapes.append(text(MARGIN + length + 4, y + 9, f"{figure} {name}"))
            y += 12
        y += 2
    return image(title, y + 6, shapes)


def by_partition(title: str, values: Mapping[str, Mapping[str, float]]) -> Plot:
    keys = sorted(values, key=lambda key: min(values[key].values()))
    if len(keys) > _MOST_PARTITIONS:
        title += f": the lowest and highest of {len(keys)} partitions"
        keys = keys[: _MOST_PARTITIONS // 2] + keys[-_MOST_PARTITIONS // 2 :]
    return bars(title, {key: values[key] for key in keys})


def some_files(store: Store, manifest: Manifest, role: str) -> tuple[list[Path], str]:
    """Files from across the partition, and a note for the title if those are not all."""
    parts = [part for part in manifest.parts if part.documents]
    chosen = parts[:: max(len(parts) - 1, 0) // _CHUNKS + 1]
    note = f" ({len(chosen)} of {len(parts):,} chunks)" if len(chosen) < len(parts) else ""
    return [store.objects.path(part.files[role]) for part in chosen], note


def lengths(title: str, columns: Iterable[Any]) -> Plot:
    """A histogram of Arrow columns, in powers of two."""
    import numpy as np

    powers = np.ceil(np.log2(np.maximum(np.concatenate([*map(np.from_dlpack, columns)]), 1))).astype(int)
    step = 1 if np.ptp(powers) < 16 else 2  # As many bars as there is room to label.
    counts = np.bincount(-(-powers // step))
    bins = range(int(np.flatnonzero(counts)[0]), len(counts))
    return histogram(
        title, {f"{1 << step * n % 10}{('', 'k', 'M', 'G')[step * n // 10]}": int(counts[n]) for n in bins}
    )


def distribution(title: str, column: Any) -> Plot | None:
    """A histogram of an Arrow column, if it has numbers."""
    import numpy as np
    import pyarrow as pa

    if not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
        return None
    values = column.to_numpy().astype(np.float64)
    if not len(values := values[np.isfinite(values)]):
        return None
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) > _BINS:
        counts, edges = np.histogram(values, _BINS)
        distinct = edges[:-1]
    digits = next((n for n in range(3, 17) if len({f"{v:.{n}g}" for v in distinct}) == len(distinct)), 17)
    return histogram(title, {f"{value:.{digits}g}": int(n) for value, n in zip(distinct, counts, strict=False)})
