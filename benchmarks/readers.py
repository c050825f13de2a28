"""What `matrix` times from Python, after imports: each reader from `open_store` on. It prints JSON.

    python -m benchmarks.readers CONFIG QUERY [--bytes]

A loader gives 5,000 items or 500 MB, and its floor fills arrays of those sizes with a constant.
`loading` runs the peers.
"""

import json
import sys
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import pyarrow.compute as pc
from transformers import AutoTokenizer

from benchmarks.harness import timed
from data_assets import open_store
from data_assets.graph import open_project
from data_assets.store.tables import map_arrow

_ITEMS, _BYTES = 5_000, 500_000_000
_ROWS = 1_000
_PATCHED_BYTES = 20_000_000


def _sizes(loader: Iterable[dict[str, Any]], items: int) -> list[int]:
    sizes, total = [], 0
    for item in islice(loader, items):
        sizes += (own := [value.nbytes for value in item.values() if hasattr(value, "nbytes")])
        if (total := total + sum(own)) > _BYTES:
            break
    return sizes


def loader(location: Path, method: str, **options: Any) -> tuple[float, float]:
    def read(items: int) -> list[int]:
        return _sizes(getattr(open_store(location), method)(epochs=None, **options), items)

    read(2)  # Loads Numba's functions.
    seconds, sizes = timed(lambda: read(_ITEMS))
    return seconds, timed(lambda: [np.ones(size, np.uint8).size for size in sizes])[0]


def beside(ours: Callable[[], object], floor: Callable[[], object]) -> tuple[float, float]:
    """The second try of each, so that neither pays for an import."""
    return [(timed(ours)[0], timed(floor)[0]) for _ in range(2)][1]


def _some_rows(dataset: datasets.Dataset) -> None:
    dataset, total = dataset.with_format("arrow"), 0
    for row in np.random.default_rng(0).integers(len(dataset), size=_ROWS).tolist():
        if (total := total + dataset[row].nbytes) > _BYTES:
            break


def _some_texts(config: Path) -> list[bytes]:
    texts, total = [], 0
    for record in islice(open_store(config).examples(tokens=False, patches=False), _ROWS):
        if total < _PATCHED_BYTES:
            texts.append(record["text"].encode())
            total += len(texts[-1])
    return texts


def measure(config: Path, query: str, with_bytes: bool) -> dict[str, tuple[float, float]]:
    project = open_project(config)

    def files(asset: str) -> list[str]:
        parts = (part for node in project.nodes([asset]) for part in project.store.current(node).parts)
        return [str(project.store.objects.path(part.files[asset])) for part in parts]

    methods = ["token_batches", "document_batches", *["byte_batches", "patch_batches", "examples"] * with_bytes]
    found = {method: loader(config, method) for method in methods}
    shards, (folder,) = files("shards"), files("tokenizer")
    found["sql"] = beside(
        lambda: open_store(config).sql(query), lambda: [pc.sum(map_arrow(path)["length"]) for path in shards]
    )
    found["dataset"] = beside(
        lambda: _some_rows(open_store(config).dataset()),
        lambda: _some_rows(datasets.concatenate_datasets(list(map(datasets.Dataset.from_file, shards)))),
    )
    found["tokenizer()"] = beside(open_store(config).tokenizer, lambda: AutoTokenizer.from_pretrained(folder))
    if with_bytes:
        texts, table = _some_texts(config), np.arange(256, dtype=np.uint16)
        found["patcher()"] = beside(
            lambda: list(map(open_store(config).patcher(), texts)),
            lambda: [np.diff(np.flatnonzero(table.take(np.frombuffer(t, np.uint8)) <= 32)).tolist() for t in texts],
        )
    return found


if __name__ == "__main__":
    print(json.dumps(measure(Path(sys.argv[1]), sys.argv[2], "--bytes" in sys.argv)))
