"""Near dedup across partitions: beside datatrove, on short documents, after new data, and against brute force.

    python -m benchmarks.curation_dedup CORPUS [--only PART ...] [--documents N ...]

Each build is timed from finished chunks, with the start of its workers and without its warnings.
`costs` gives the CPU time and the output of each kind of unit.
"""

import argparse
import random
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from benchmarks import harness, peers
from benchmarks.curation import QUIET, build, select, warm_up
from benchmarks.harness import ask, print_header, print_row, texts_of, write_texts
from benchmarks.scale_corpus import SWAPS
from data_assets.engine.work import Job, perform
from data_assets.machine import usable_cores
from tests.curation.oracles import runs

ACROSS = {"dedup": "near", "dedup_scope": "all"}
SOURCES = {name: {"path": name} for name in "ab"}
CODE = ("java", "cpp", "python")
_FILE_DOCUMENTS = 250_000


@contextmanager
def two_sources(texts: list[str], files: int) -> Iterator[Path]:
    with harness.project(sources=SOURCES) as config:
        for name, own in zip(SOURCES, (texts[: len(texts) // 2], texts[len(texts) // 2 :]), strict=True):
            write_texts(config.parent / name, own, files)
        yield config


@contextmanager
def small_documents(corpus: Path, count: int) -> Iterator[Path]:
    """One source of documents of about 100 bytes, of real words. One in twenty repeats another in other case."""
    words = Counter(word for text in texts_of(corpus / "prose")[:500] for word in text.split() if word.isalpha())
    vocabulary, rng = np.array([word for word, _ in words.most_common(5000)], object), np.random.default_rng(0)
    with harness.project(sources={"data": {"path": "data"}}) as config:
        (config.parent / "data").mkdir()
        for number, first in enumerate(range(0, count, _FILE_DOCUMENTS)):
            texts = list(map(" ".join, rng.choice(vocabulary, (min(_FILE_DOCUMENTS, count - first), 13)).tolist()))
            texts[:-1:20] = map(str.upper, texts[1::20])
            lines = msgspec.json.Encoder().encode_lines([{"text": text} for text in texts])
            (config.parent / f"data/{number}.jsonl").write_bytes(lines)
        yield config


def datatrove(options: argparse.Namespace) -> None:
    texts = texts_of(*(options.corpus / name for name in CODE))
    random.Random(0).shuffle(texts)  # So that datatrove's tasks are equal.
    megabytes = sum(len(text.encode()) for text in texts) / 1e6
    with two_sources(texts, 5) as config:
        folder, ours = config.parent, select(config, ACROSS).seconds
        write_texts(folder / "data", texts, 10)
        theirs = float(
            harness.run(*peers.datatrove_command("minhash"), folder / "data", folder / "out", usable_cores()).output
        )
        removed = sum(path.stat().st_size // 4 for path in folder.glob("out/clusters/*.remove"))
        print_header(
            [f"{megabytes:.0f} MB of code in two partitions", "Seconds", "MB/s", "Dropped", "Times datatrove's speed"]
        )
        print_row("datatrove", theirs, megabytes / theirs, removed, "")
        print_row("ours", ours, megabytes / ours, ask(config, "SELECT count(*) FROM dropped")[0], theirs / ours)


def small(options: argparse.Namespace) -> None:
    print_header(["Documents of 100 bytes", "Seconds", "Documents a second", "Peak GB"])
    for count in options.documents:
        with small_documents(options.corpus, count) as config:
            run = select(config, ACROSS)
            print_row(f"{count:,}", run.seconds, f"{count / run.seconds:,.0f}", run.peak_bytes / 1e9)


def incremental(options: argparse.Namespace) -> None:
    texts = [text.encode() for text in texts_of(*(options.corpus / name for name in CODE))]
    tables = [bytes.maketrans(pair, pair[::-1]) for pair in (b"", *SWAPS)]
    with harness.project(sources=SOURCES, selection=ACROSS, checks=QUIET) as config:
        for number, table in enumerate(tables):  # As `scale_corpus` makes distinct copies.
            folder = config.parent / "ab"[number % 2] / str(number)
            write_texts(folder, [text.translate(table).decode() for text in texts], 5)
        build(config, "chunks")
        first = build(config, "duplicates").seconds
        write_texts(config.parent / "c", [text.decode()[::-1] for text in texts[::10]], 2)
        harness.update_config(config, sources=SOURCES | {"c": {"path": "c"}})
        build(config, "chunks")
        again = build(config, "duplicates").seconds
    size = len(tables) * sum(map(len, texts)) / 1e9
    print_header([f"`duplicates` of {size:.1f} GB: first run", "With 1% more", "Share"])
    print_row(first, again, f"{again / first:.0%}")


def accuracy(options: argparse.Namespace) -> None:
    # Where the corpus is richest in near duplicates: half-translated pages, and Rust's tests.
    texts = texts_of(options.corpus / "rust", options.corpus / "multilingual")[-5000:]
    random.Random(0).shuffle(texts)
    with two_sources(texts, 1) as config:
        select(config, ACROSS)
        index = f"source_row - 1 + {len(texts) // 2} * (partition = 'b')::INT"
        query = (
            f"WITH numbered AS (SELECT id, {index} AS number FROM documents) SELECT [loser.number, winner.number] "
            "FROM dropped JOIN numbered loser USING (id) JOIN numbered winner ON winner.id = duplicate_of"
        )
        survivor = dict(ask(config, query))
    truth = similar_pairs(texts, 0.5)
    print_header([f"Against brute force on {len(texts):,} documents", "Of", "Result"])
    for least in (0.9, 0.8):
        pairs = [pair for pair, jaccard in truth.items() if jaccard >= least and texts[pair[0]] != texts[pair[1]]]
        share = sum(a in survivor or b in survivor for a, b in pairs) / len(pairs)
        print_row(f"unequal pairs at {least} or above that are not both kept", f"{len(pairs):,}", f"{share:.2%}")
    near = [truth.get((min(pair), max(pair)), 0) for pair in survivor.items() if texts[pair[0]] != texts[pair[1]]]
    print_row("dropped for a survivor below 0.7", f"{len(near):,}", sum(jaccard < 0.7 for jaccard in near))
    print_row("the lowest similarity to a survivor", "", min(near))


def similar_pairs(texts: list[str], least: float) -> dict[tuple[int, int], float]:
    sets = [np.unique(np.fromiter(map(hash, runs(text, 5)), np.int64)) for text in texts]
    sizes, every = np.array(list(map(len, sets))), np.concatenate(sets)
    order = np.argsort(every)
    shingles, holders, pairs = every[order], np.repeat(np.arange(len(sets)), sizes)[order], {}
    for index, own in enumerate(sets):
        starts, stops = np.searchsorted(shingles, own), np.searchsorted(shingles, own, "right")
        lengths = stops - starts
        places = np.repeat(stops - np.cumsum(lengths), lengths) + np.arange(lengths.sum())
        shared = np.bincount(holders[places], minlength=len(sets))
        jaccard = shared / np.maximum(sizes + len(own) - shared, 1)
        pairs |= {(int(other), index): jaccard[other] for other in np.flatnonzero(jaccard[:index] > least)}
    return pairs


class _TimedWorkers:
    """One core, in this process, with the CPU time and the output of each kind of unit."""

    slots = 1

    def __init__(self) -> None:
        self.seconds, self.written = Counter[str](), Counter[str]()

    def submit(self, job: Job) -> Future[Any]:
        future, started, name = Future[Any](), time.process_time(), str(getattr(job.unit.work, "args", [""])[0])
        future.set_result(parts := perform(job))
        self.seconds[name] += time.process_time() - started
        self.written[name] += sum(file.size for part in parts for file in part.files.values())
        return future


def costs(options: argparse.Namespace) -> None:
    def measure(title: str, config: Path) -> None:
        build(config, "chunks")
        harness.update_config(config, selection=ACROSS)
        counts = harness.build(config, "duplicates", workers=(workers := _TimedWorkers()))[1][0].counts
        count, dropped = counts["documents"], counts["duplicates"] + counts["near_duplicates"]
        print_header([f"{title}: {count:,} documents, {dropped:,} dropped", "CPU µs a document", "Bytes written"])
        for name in ("sign", "scatter", "match", "connect", "gather", "compare", "collect"):
            print_row(name, workers.seconds[name] * 1e6 / count, workers.written[name] // count)

    with two_sources(texts_of(options.corpus / "rust") * 2, 1) as config:
        measure("Warming up", config)
    with small_documents(options.corpus, options.documents[0] // 2) as config:
        measure("100 bytes each", config)
    with harness.project(sources=harness.corpus_sources(options.corpus)) as config:
        measure("The corpus", config)


def main() -> None:
    parts = {part.__name__: part for part in (datatrove, small, incremental, accuracy, costs)}
    parser = harness.parser(__doc__, large=False)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--documents", type=int, nargs="+", default=[2_000_000], help="how many short ones")
    options = parser.parse_args()
    warm_up()
    for part in options.only:
        parts[part](options)


if __name__ == "__main__":
    main()
