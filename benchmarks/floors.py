"""What `matrix` compares commands with: the least that bare libraries must do, on all cores, with no ids or checks.

    python -m benchmarks.floors NAME PLAN

The plan is a JSON file that has, for each role, the path and partition of every file. Only `write` syncs.
"""

import json
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import peers
from data_assets.machine import ONE_THREAD, usable_cores

Plan = dict[str, Any]
FLOORS: dict[str, Callable[[Plan], object]] = {}


def floor(work: Callable[[Plan], object]) -> None:
    FLOORS[work.__name__] = work


def for_each(role: str) -> Callable[[Callable[[Plan, str, Path], object]], Any]:
    """A floor that does the same to each file of a role, and is given a path to write to."""

    def register(work: Callable[[Plan, str, Path], object]) -> Any:
        def run(plan: Plan) -> None:
            os.environ.update(ONE_THREAD)
            paths = sorted(plan[role], key=os.path.getsize, reverse=True)
            outputs = [Path(plan["out"], str(number)) for number in range(len(paths))]
            with ProcessPoolExecutor(usable_cores()) as pool:
                list(pool.map(partial(work, plan), paths, outputs, chunksize=len(paths) // 64 + 1))

        FLOORS[work.__name__] = run
        return work

    return register


def _read(path: str, column: str = "text") -> Any:
    import pyarrow.parquet as pq

    return pq.ParquetFile(path).read([column], use_threads=False)[column]


def _texts(path: str) -> Iterator[list[str]]:
    column = _read(path)
    step = len(column) * peers.BATCH_BYTES // (column.nbytes + 1) + 1
    return (column[start : start + step].to_pylist() for start in range(0, len(column), step))


def _mapped(path: str, column: str) -> Any:
    import pyarrow as pa

    return pa.ipc.open_stream(pa.memory_map(path)).read_next_batch()[column]


def _sample(plan: Plan) -> bytes:
    """The start of as few chunks as hold the sample's size."""
    sample = bytearray()
    for path in plan["documents"]:
        if len(sample) < plan["sample_mb"] * 1e6:
            sample += b"".join(chunk.buffers()[2] for chunk in _read(path).chunks)
    return bytes(sample[: plan["sample_mb"] * 10**6]).decode(errors="ignore").encode()


@for_each("sources")
def chunks(plan: Plan, path: str, out: Path) -> None:
    """Decode the JSON, and write its text as Parquet."""
    for number, chunk in enumerate(peers.decoded_chunks(Path(path))):
        peers.write_parquet(chunk, out.with_suffix(f".{number}"))


@for_each("documents")
def selection(plan: Plan, path: str, out: Path) -> None:
    """Find the distinct hashes of each chunk."""
    _read(path, "text_hash").unique()


@for_each("documents")
def near_dedup(plan: Plan, path: str, out: Path) -> None:
    """Read the text. `curation_dedup` runs the peer, which is too slow for every input."""
    _read(path)


@floor
def tokenizer(plan: Plan) -> None:
    """The fastest peer: gigatoken's trainer."""
    sys.path.append(str(peers.FOLDER))
    from gigatoken import train_bpe

    train_bpe(_sample(plan), plan["vocab_size"], [])  # Asked for more ids than the text gives, it takes a minute.


@floor
def import_tokenizer(plan: Plan) -> None:
    from transformers import AutoTokenizer

    AutoTokenizer.from_pretrained(plan["pretrained"]).save_pretrained(plan["out"])


@for_each("documents")
def shards(plan: Plan, path: str, out: Path) -> None:
    """Read the text, encode it and write the ids, unsorted."""
    encode = peers.encoder(Path(*plan["tokenizer"]))
    with out.open("wb") as stream:
        for texts in _texts(path):
            stream.writelines(encode(texts))


@for_each("documents")
def structure(plan: Plan, path: str, out: Path) -> None:
    """Read the text, and parse it if it is JavaScript. No tree is walked."""
    import tree_sitter
    import tree_sitter_javascript

    column, parser = _read(path), tree_sitter.Parser(tree_sitter.Language(tree_sitter_javascript.language()))
    for text in column.to_pylist() if plan["documents"][path] == "javascript" else ():
        parser.parse(text.encode())


@for_each("documents")
def byte_shards(plan: Plan, path: str, out: Path) -> None:
    with out.open("wb") as stream:
        stream.writelines(chunk.buffers()[2] for chunk in _read(path).chunks)


@floor
def entropy_model(plan: Plan) -> None:
    """Sort the sample's grams."""
    import numpy as np

    text = _sample(plan)
    np.sort(np.ndarray(len(text) - 7, "<u8", text, strides=1))


@floor
def patcher(plan: Plan) -> None:
    """Look up each byte of half that sample in a table, and take a quantile."""
    import numpy as np

    text = np.frombuffer(_sample(plan | {"sample_mb": plan["sample_mb"] // 2}), np.uint8)
    np.quantile(np.arange(256, dtype=np.float32).take(text), 0.8)


@for_each("byte_shards")
def entropies(plan: Plan, path: str, out: Path) -> None:
    """Look up each byte in a table, with no context."""
    import numpy as np

    text, table = np.frombuffer(_mapped(path, "text").buffers()[2], np.uint8), np.arange(256, dtype=np.float16)
    with out.open("wb") as stream:
        stream.writelines(table.take(text[start : start + 2**18]) for start in range(0, len(text), 2**18))


@for_each("entropies")
def patches(plan: Plan, path: str, out: Path) -> None:
    """Measure the gaps between the entropies above 2 nats, with no regard to documents."""
    import numpy as np

    bits = np.frombuffer(_mapped(path, "entropies").values.buffers()[1], np.uint16)
    with out.open("wb") as stream:
        for start in range(0, len(bits), 2**18):
            stream.write(np.diff(np.flatnonzero(bits[start : start + 2**18] > 0x4000)).astype(np.uint8))


def _stored(plan: Plan) -> list[str]:
    return [path for role, paths in plan.items() if isinstance(paths, dict) and role != "sources" for path in paths]


@floor
def stat(plan: Plan) -> None:
    for path in [*plan["sources"], *_stored(plan)]:
        os.stat(path)


@floor
def verify(plan: Plan) -> None:
    from blake3 import blake3

    for path in filter(os.path.isfile, _stored(plan)):
        blake3(max_threads=usable_cores()).update_mmap(path).digest()


@floor
def sql(plan: Plan) -> None:
    import pyarrow.compute as pc

    for path in plan["shards"]:
        pc.sum(_mapped(path, "length"))


@floor
def show(plan: Plan) -> None:
    """Read one chunk."""
    _read(max(plan["documents"], key=os.path.getsize))


@floor
def write(plan: Plan) -> None:
    """Write and sync as many bytes as the export did."""
    block = memoryview(os.urandom(1 << 22))
    with open(Path(plan["out"], "bytes"), "wb") as stream:
        stream.writelines(block[: plan["size"] - start] for start in range(0, plan["size"], len(block)))
        stream.flush()
        os.fsync(stream.fileno())


if __name__ == "__main__":
    FLOORS[sys.argv[1]](json.loads(Path(sys.argv[2]).read_bytes()))
