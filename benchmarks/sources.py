"""Reading sources into `chunks`: each format beside its own library, many small files, and memory.

    python -m benchmarks.sources CORPUS [--large CORPUS10] [--only whole,formats,shapes,large,files,memory]

The format rows time one unit of work in this process, on one core. Their floor reads the same file with the format's
usual library and writes Parquet as chunks are written: with no ids, hashes, meta column or checks. The rows of
`large` time whole builds to shards, with a tokenizer that is already fitted, of the corpus as one file and as 16.
"""

import bz2
import gzip
import json
import lzma
import shutil
import tarfile
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.csv as arrow_csv
import pyarrow.json as arrow_json
import pyarrow.parquet as pq
import zstandard

from benchmarks import harness
from benchmarks.harness import print_header, print_row, timed
from data_assets.config.sources import Source
from data_assets.engine.work import Task, Unit
from data_assets.machine import collect_garbage_rarely
from data_assets.sources.chunk_units import Reading, write_chunks
from data_assets.sources.formats import decoding_of
from data_assets.store.hashing import hash_file
from data_assets.store.layout import Store
from data_assets.store.manifests import SourceFile
from data_assets.store.tables import write_parquet

Records = list[dict[str, Any]]
SAMPLE_BYTES = 40_000_000
SMALL_FILES = 100_000
LARGE_FILE_AS = 16


def all_records(corpus: Path) -> Iterator[dict[str, Any]]:
    for file in harness.corpus_files(corpus):
        yield from harness.read_records(file)


def sample(corpus: Path, size: int) -> Records:
    """Every tenth document, up to about `size` bytes."""
    records = []
    for record in islice(all_records(corpus), 0, None, 10):
        records.append({"id": record["id"], "text": record["text"]})
        if (size := size - len(record["text"])) < 0:
            break
    return records


def lines(records: Records) -> bytes:
    return msgspec.json.Encoder().encode_lines(records)


def read_lines(stream: Any) -> pa.Table:
    """With Arrow's reader, the faster, unless a line is too long for it."""
    data = stream.read()
    try:
        return arrow_json.read_json(
            pa.BufferReader(data), arrow_json.ReadOptions(use_threads=False, block_size=1 << 24)
        )
    except pa.ArrowInvalid:
        return pa.Table.from_pylist(list(map(json.loads, data.splitlines())))


def write_arrow(records: Records, path: Path) -> None:
    table = pa.Table.from_pylist(records)
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, 1000)


def write_row_groups(records: Records, path: Path) -> None:
    pq.write_table(pa.Table.from_pylist(records), path, row_group_size=1000)


def write_tar(records: Records, path: Path) -> None:
    (inner := path.with_suffix("")).write_bytes(lines(records))
    with tarfile.open(path, "w") as archive:
        archive.add(inner, inner.name)


def write_zip(records: Records, path: Path) -> None:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(path.stem, lines(records))


def read_tar(path: Path) -> pa.Table:
    with tarfile.open(path) as archive:
        return read_lines(archive.extractfile(path.stem))


def read_zip(path: Path) -> pa.Table:
    with zipfile.ZipFile(path) as archive, archive.open(path.stem) as member:
        return read_lines(member)


def delimited(delimiter: str) -> tuple[Callable[[Records, Path], object], Callable[[Path], pa.Table]]:
    written = arrow_csv.WriteOptions(delimiter=delimiter)
    parsed = arrow_csv.ParseOptions(delimiter=delimiter, newlines_in_values=True)
    return (
        lambda records, path: arrow_csv.write_csv(pa.Table.from_pylist(records), path, written),
        lambda path: arrow_csv.read_csv(path, arrow_csv.ReadOptions(use_threads=False, block_size=1 << 24), parsed),
    )


def compressed(pack: Callable[[bytes], bytes], unpack: Callable[[Path], Any]) -> tuple[Any, Any]:
    return lambda records, path: path.write_bytes(pack(lines(records))), lambda path: read_lines(unpack(path))


FORMATS: dict[str, tuple[Any, Any]] = {
    "jsonl": compressed(bytes, pa.input_stream),
    "jsonl.zst": compressed(zstandard.compress, pa.input_stream),
    "jsonl.gz": compressed(lambda data: gzip.compress(data, 1), pa.input_stream),
    "jsonl.bz2": compressed(bz2.compress, bz2.open),
    "jsonl.xz": compressed(lambda data: lzma.compress(data, preset=0), lzma.open),
    "json": (
        lambda records, path: path.write_bytes(msgspec.json.encode(records)),
        lambda path: pa.Table.from_pylist(json.loads(path.read_bytes())),
    ),
    "parquet": (lambda records, path: pq.write_table(pa.Table.from_pylist(records), path), pq.read_table),
    "arrow": (write_arrow, lambda path: pa.ipc.open_stream(path).read_all()),
    "csv": delimited(","),
    "tsv": delimited("\t"),
    "jsonl.tar": (write_tar, read_tar),
    "jsonl.zip": (write_zip, read_zip),
}


def compare(label: str, ending: str, records: Records) -> None:
    write, read = FORMATS[ending]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write(records, path := folder / f"sample.{ending}")
        file = SourceFile(path.name, path.stat().st_size, hash_file(path))
        task = Task(Store(folder / "store"), Unit("benchmark", lambda _: []))
        decoding = decoding_of(Source(path=name))
        runs = [timed(lambda: write_chunks(Reading("sample", decoding, 0, folder), [file], task)) for _ in range(2)]
        floor = min(timed(lambda: write_parquet(read(path), folder / "floor.parquet"))[0] for _ in range(2))
    seconds, megabytes = min(run[0] for run in runs), sum(part.counts["bytes"] for part in runs[0][1]) / 1e6
    print_row(label, ending, megabytes / seconds, megabytes / floor, floor / seconds)


def formats(corpus: Path) -> None:
    records = sample(corpus, SAMPLE_BYTES)
    for ending in FORMATS:
        compare("corpus", ending, records[: len(records) // 5] if ending.endswith(("bz2", "xz")) else records)


def shapes(corpus: Path) -> None:
    text = "".join(record["text"] for record in sample(corpus, SAMPLE_BYTES))
    chinese = "".join(chr(0x4E00 + ord(a) * 37 % 3000 + ord(b) % 50) for a, b in pairwise(text[:3_000_000]))
    pieces = {
        "100-byte documents": [text[start : start + 100] for start in range(0, len(text), 100)],
        "Chinese": [chinese[start : start + 1500] for start in range(0, len(chinese), 1500)],
        "one 40 MB document": [text],
    }
    for label, texts in pieces.items():
        records = [{"id": str(number), "text": each} for number, each in enumerate(texts)]
        for ending in ("jsonl.zst", "parquet", "json", "csv")[: 2 if len(texts) == 1 else 4]:
            compare(label, ending, records)


def one_large_file(corpus: Path) -> None:
    records = [{"id": record["id"], "text": record["text"]} for record in all_records(corpus)]
    step = -(-len(records) // LARGE_FILE_AS)
    with tempfile.TemporaryDirectory() as name:
        (fitting := Path(name) / "fitting.jsonl").write_bytes(lines(records[:: len(records) // 200 + 1]))
        sections = {"tokenizers": {"bpe": {"train_on": ["fitting"]}}, "patches": False}
        sources = {"fitting": {"path": str(fitting)}, "data": {"path": "data"}}
        config = harness.write_config(Path(name) / "fitted", sources=sources, **sections)
        (config.parent / "data").mkdir()
        harness.data_assets(config, "build", "--select", "shards", "--partition", "fitting")

        def build(folder: Path, files: dict[str, Records], ending: str, write: Any) -> float:
            if not folder.exists():
                shutil.copytree(config.parent, folder)
            for stem, rows in files.items():
                write(rows, folder / "data" / f"{stem}.{ending}")
            return harness.data_assets(folder / config.name, "build", "--select", "shards").seconds

        for label, ending, write in [
            ("jsonl", "jsonl", FORMATS["jsonl"][0]),
            ("jsonl.zst", "jsonl.zst", FORMATS["jsonl.zst"][0]),
            ("parquet, one row group", "parquet", FORMATS["parquet"][0]),
            ("parquet, row groups of 1,000", "parquet", write_row_groups),
        ]:
            with tempfile.TemporaryDirectory(dir=name) as own:
                parts = {f"{n:02}": records[n * step : (n + 1) * step] for n in range(LARGE_FILE_AS)}
                many = build(Path(own) / "many", parts, ending, write)
                one = build(Path(own) / "one", {"all": records}, ending, write)
                longer = {"all": [*records, {"id": "new", "text": "One more."}]}
                appended = build(Path(own) / "one", longer, ending, write)
            print_row(label, many, one, one / many, appended, appended / one)


def build_chunks(sources: dict[str, Any]) -> tuple[harness.Run, float]:
    with harness.project(sources=sources) as config:
        return harness.data_assets(config, "build", "--select", "chunks"), harness.text_bytes(config) / 1e6


def small_files(corpus: Path) -> None:
    text = "".join(record["text"] for record in sample(corpus, SAMPLE_BYTES))
    with harness.project(sources={"code": {"path": "code", "files": "**/*.py"}}) as config:
        root, step = config.parent / "code", len(text) // SMALL_FILES
        for number in range(SMALL_FILES):
            if number % 100 == 0:
                (folder := root / f"package{number // 5000}" / f"module{number // 100}").mkdir(parents=True)
            (folder / f"file{number}.py").write_text(text[number * step : (number + 4) * step])
        (root / ".gitignore").write_text("".join(f"*.x{n}\nbuild{n}/\ndocs/out{n}/\n" for n in range(50)))
        time.sleep(2)  # The hashes of younger files are not remembered.
        print_row(
            "100,000 small files: build",
            f"{harness.data_assets(config, 'build', '--select', 'chunks').seconds:.1f} s",
            "under 30 s",
        )
        floor, _ = timed(lambda: [path.stat() for path in root.rglob("*.py")])
        seconds = min(harness.data_assets(config, "status").seconds for _ in range(2))
        print_row("100,000 small files: status", f"{seconds:.2f} s", f"`rglob` and `stat` alone: {floor:.2f} s")


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--only", default="whole,memory,large,files,formats,shapes", type=lambda text: text.split(","))
    options = parser.parse_args()
    if {"whole", "memory"} & set(options.only):
        print_header(["whole process", "measured", "target or floor"])
        run, megabytes = build_chunks(harness.corpus_sources(options.corpus))
        print_row(f"`chunks` from jsonl.zst, {megabytes:,.0f} MB", f"{megabytes / run.seconds:.0f} MB/s", "120 MB/s")
        if options.large and "memory" in options.only:
            large, megabytes = build_chunks(harness.corpus_sources(options.large))
            print_row(
                f"`chunks` from jsonl.zst, {megabytes:,.0f} MB", f"{megabytes / large.seconds:.0f} MB/s", "120 MB/s"
            )
            peaks = f"{run.peak_bytes / 1e6:,.0f} to {large.peak_bytes / 1e6:,.0f} MB"
            print_row(
                "peak memory, one to ten times", f"{peaks}, {large.peak_bytes / run.peak_bytes - 1:+.0%}", "under +20%"
            )
    if "large" in options.only:
        print_header(["format", "16 files, s", "one file, s", "ratio (target 1)", "one more row, s", "of a build"])
        one_large_file(options.corpus)
    pa.set_cpu_count(1)
    collect_garbage_rarely()  # As in a worker.
    if {"formats", "shapes"} & set(options.only):
        print_header(["text", "format", "MB of text a second", "its library", "ratio (target 0.7)"])
    for name, measure in (("formats", formats), ("shapes", shapes)):
        if name in options.only:
            measure(options.corpus)
    if "files" in options.only:  # Last, since some disks take a minute to delete so many.
        print_header(["whole process", "measured", "target or floor"])
        small_files(options.corpus)


if __name__ == "__main__":
    main()
