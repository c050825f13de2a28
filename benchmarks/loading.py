"""The loaders on one core, beside litdata's and datatrove's, and the time and memory to a first batch."""

import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks import harness, readers, shapes
from benchmarks.peers import FOLDER as PEERS
from data_assets import open_store
from data_assets.graph import open_project
from data_assets.loading.reader import StoreReader

Batch = dict[str, Any]

SEQ_LEN, BATCH_SIZE = 2048, 8
PEER_BATCHES = 2_000
SECONDS = 1.0  # For each of three tries.

FIRST_BATCH = """
import json, sys, time, psutil
import data_assets.loading.reader, data_assets.loading.loader, data_assets.loading.{module}
def private():
    memory = psutil.Process().memory_info()
    return memory.rss - memory.shared
before, started = private(), time.perf_counter()
loader = data_assets.open_store(sys.argv[1]).{kind}(epochs=None)
if len(sys.argv) > 2:
    loader.load_state_dict(json.loads(sys.argv[2]))
batches = iter(loader)
next(batches)
seconds = time.perf_counter() - started
for _ in range(1000):
    next(batches)
print(json.dumps([seconds, private() - before]))
"""


@contextmanager
def built(corpus: Path, store: Path | None, **sections: Any) -> Iterator[Path]:
    if store:
        yield store
        return
    with harness.project(sources=harness.corpus_sources(corpus), **sections) as config:
        harness.data_assets(config, "build")
        yield config


def rate(batches: Callable[[], Iterable[Batch]], size: Callable[[Batch], int]) -> float:
    """Millions a second: the median of three passes, each timed from its second batch."""
    rates = []
    for _ in range(3):
        stream, total = iter(batches()), 0
        next(stream)
        started = time.perf_counter()
        for batch in stream:
            total += size(batch)
            if time.perf_counter() - started > SECONDS:
                break
        rates.append(total / (time.perf_counter() - started) / 1e6)
    return float(np.median(rates))


def inputs(batch: Batch) -> int:
    return int(batch["inputs"].numel())


def three_tensors(windows: Iterable[torch.Tensor], eos_id: int) -> Iterator[Batch]:
    """A peer's windows of `SEQ_LEN + 1` ids as our batches, with whole-batch operations."""
    columns = torch.arange(SEQ_LEN)
    windows = (window for window in windows)  # litdata starts over whenever `iter` is called on its iterator.
    while rows := list(islice(windows, BATCH_SIZE)):
        ids = torch.stack(rows).long()
        ends = ids[:, :-1] == eos_id
        starts = torch.zeros(len(rows), SEQ_LEN, dtype=torch.int64)
        starts[:, 1:] = ends[:, :-1] * columns[1:]
        positions = columns - starts.cummax(1).values
        yield {
            "inputs": ids[:, :-1].contiguous(),
            "targets": ids[:, 1:].masked_fill(ends, -100),
            "position_ids": positions,
        }


def peers(store: StoreReader, folder: Path) -> Iterator[tuple[str, Callable[[], Iterable[Batch]]]]:
    """Each peer over our own rows, already shuffled and in one file. Their first batches must equal ours."""
    from datatrove.utils.dataset import DatatroveFolderDataset

    ours = list(islice(store.token_batches(SEQ_LEN, BATCH_SIZE), 2))
    rows = np.concatenate(
        [b["inputs"].numpy().astype(np.uint16) for b in islice(store.token_batches(SEQ_LEN, BATCH_SIZE), PEER_BATCHES)]
    )
    ids, eos_id = np.column_stack([rows[:-1], rows[1:, 0]]).ravel(), store.tokenizer().eos_token_id
    ids.tofile(folder / "tokens.ds")
    datatrove = DatatroveFolderDataset(str(folder), SEQ_LEN, filename_pattern="*.ds")
    windows = {"datatrove": lambda: (datatrove[index]["input_ids"] for index in range(len(datatrove)))}
    sys.path.append(str(PEERS))
    from litdata.streaming import Cache, StreamingDataset, TokensLoader

    cache = Cache(str(folder / "litdata"), chunk_bytes="256MB", item_loader=TokensLoader())
    cache[0] = torch.from_numpy(ids)
    cache.done()
    cache.merge()
    windows["litdata"] = lambda: StreamingDataset(str(folder / "litdata"), item_loader=TokensLoader(SEQ_LEN + 1))
    for name, source in windows.items():
        for theirs, own in zip(three_tensors(source(), eos_id), ours, strict=False):
            assert all(torch.equal(theirs[key], own[key]) for key in own), name
        yield name, lambda source=source: three_tensors(source(), eos_id)  # type: ignore[misc]


def filled_tensors() -> Iterator[Batch]:
    while True:
        yield {name: torch.full((BATCH_SIZE, SEQ_LEN), 1) for name in ("inputs", "targets", "position_ids")}


def throughput(store: StoreReader) -> None:
    harness.print_header(["One process on one core", "Millions a second", "Of"])
    weights = dict.fromkeys(store.sql("SELECT DISTINCT partition FROM shards")[0].to_pylist(), 1)
    ours = rate(lambda: store.token_batches(SEQ_LEN, BATCH_SIZE), inputs)
    harness.print_row("`token_batches`, 8 x 2,048", ours, "tokens")
    with tempfile.TemporaryDirectory() as folder:
        for name, batches in peers(store, Path(folder)):
            theirs = rate(batches, inputs)
            harness.print_row(
                f"{name}, the same three tensors (ours is {ours / theirs:.1f} times it)", theirs, "tokens"
            )
    harness.print_row("floor: filling three such tensors with a constant", rate(filled_tensors, inputs), "tokens")

    def real(name: str) -> Callable[[Batch], int]:
        return lambda batch: int(np.count_nonzero(batch[name].numpy()))

    for name, batches, size, unit in [
        (f"`token_batches`, {len(weights)} weights", lambda: store.token_batches(weights=weights), inputs, "tokens"),
        ("`byte_batches`, 8 x 8,192", store.byte_batches, inputs, "bytes"),
        ("`patch_batches`, 8 x 4,096 patches", store.patch_batches, real("mask"), "bytes"),
        ("`document_batches`, 32 x 2,048", lambda: store.document_batches(32), real("attention_mask"), "tokens"),
        ("`examples`, a document at a time", store.examples, lambda record: len(record["tokens"]), "bytes"),
        ("`examples`, patched on the fly", lambda: store.examples(threshold=2), lambda r: len(r["tokens"]), "bytes"),
    ]:
        harness.print_row(name, rate(batches, size), unit)

    harness.print_header(["`document_batches`, `max_length` 2,048", "Padding, %"])
    for batch_size in (8, 32, 48, 64):
        masks = (batch["attention_mask"].numpy() for batch in store.document_batches(batch_size))
        filled, total = np.sum([(np.count_nonzero(mask), mask.size) for mask in masks], axis=0)
        harness.print_row(f"batch size {batch_size}", float(100 - 100 * filled / total))


def first_batches(name: str, location: Path) -> None:
    harness.print_header(
        [f"After imports, {name}", "First batch, s", "Resume, s", "Private memory, MB", "State, bytes"]
    )
    store = open_store(location)
    modules = {"token": "windows", "byte": "windows", "patch": "patch_rows", "document": "document_rows"}
    for kind, module in modules.items():
        kind += "_batches"
        next(iter(loader := getattr(store, kind)(epochs=None)))  # Numba compiles once, into its cache.
        state = json.dumps(loader.state_dict(batches_consumed=20_000))
        command = [sys.executable, "-c", FIRST_BATCH.format(module=module, kind=kind), location]
        (first, memory), (resume, _) = (json.loads(harness.run(*command, *more).output) for more in ([], [state]))
        harness.print_row(f"`{kind}`", first, resume, round(memory / 1e6), len(state))


def awkward_shapes(corpus: Path) -> None:
    """As `matrix` times them, at the best of three tries. Only a config has sources to compare the store with."""
    for name, folder, _ in shapes.inputs(corpus, None, ["100-byte documents", "200 partitions"]):
        sources = {key: {"path": source["path"]} for key, source in harness.corpus_sources(folder).items()}
        with harness.project(sources=sources, tokenizers={"bpe": {"sample_mb": 5}}, entropy={"sample_mb": 4}) as config:
            harness.data_assets(config, "build")
            over_floors(name, config)


def over_floors(name: str, config: Path) -> None:
    root = open_project(config).store.root
    ways = {"By its config": (config, "full"), "By its folder": (root, "full"), "and in blocks": (root, "block")}
    harness.print_header([f"Over the floor, on {name}", *ways, "Target"])
    for method in ("token_batches", "document_batches", "byte_batches", "patch_batches", "examples"):
        tries = [[readers.loader(where, method, shuffle=shuffle) for _ in range(3)] for where, shuffle in ways.values()]
        harness.print_row(f"`{method}`", *(float(np.divide(*np.min(each, axis=0))) for each in tries), "at most 10")


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--store", type=Path, help="the config of a default build of the corpus, to save building it")
    parser.add_argument("--large-store", type=Path, help="likewise, for the larger corpus")
    parser.add_argument("--shapes", action="store_true", help="only time the loaders on awkward shapes")
    options = parser.parse_args()
    if options.shapes:
        awkward_shapes(options.corpus)
        return
    cores = os.sched_getaffinity(0)
    torch.set_num_threads(1)
    with built(options.corpus, options.store) as location:
        os.sched_setaffinity(0, {min(cores)})
        throughput(open_store(location))
        os.sched_setaffinity(0, cores)
        if not (options.large or options.large_store):
            first_batches("the corpus", location)
    if options.large or options.large_store:
        with built(options.large, options.large_store) as location:
            first_batches("the larger corpus", location)


if __name__ == "__main__":
    main()
