"""Each export as a whole process, beside a process that writes and syncs as many bytes. The target is 2 times.

    python -m benchmarks.exports CORPUS [--large CORPUS10] [--repeats 3]

The two take turns, and each figure is a median. The store is in the page cache, as far as it fits. The mixture has
two phases, and about as many tokens as the corpus. `--large` leaves out `blt`, which would write 17 GB.
"""

import os
import shutil
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks import harness

MIXED = "nanotron --mixture mix"
FORMATS = ("megatron", "nanotron", MIXED, "parquet", "blt")


class Export(NamedTuple):
    seconds: float
    floor: float
    cpu_seconds: float
    size: int
    peak_bytes: int


def export(config: Path, arguments: str) -> Export:
    before = os.times()
    run = harness.data_assets(config, "export", *arguments.split(), str(out := config.parent / "export"))
    cpu_seconds = sum(os.times()[2:4]) - sum(before[2:4])
    size = sum(path.stat().st_size for path in out.rglob("*") if path.is_file())
    shutil.rmtree(out)
    return Export(run.seconds, harness.floor("write", {"size": size}), cpu_seconds, size, run.peak_bytes)


def measure(title: str, corpus: Path, formats: tuple[str, ...], repeats: int) -> None:
    sections = {"tokenizers": {"t": {"sample_mb": 16}}, "entropy": {"sample_mb": 8}}
    with harness.project(sources=harness.corpus_sources(corpus), **sections) as config:
        harness.data_assets(config, "build", *([] if "blt" in formats else ["--select", "shards"]))
        half = int(harness.ask(config, "SELECT sum(length) FROM shards")[0]) // 2
        phases = [{"tokens": half, "weights": {"*": 1}}, {"tokens": half, "weights": {"*": 1}, "seq_len": 8192}]
        harness.update_config(config, mixtures={"mix": {"phases": phases}})
        harness.data_assets(config, "build", "--select", "mixture")
        harness.print_header([title, "MB", "Seconds", "Write and sync, s", "Times", "Cores busy", "Peak GB"])
        for name in formats:
            done = Export(*map(median, zip(*(export(config, name) for _ in range(repeats)), strict=True)))
            ratios = done.seconds / done.floor, done.cpu_seconds / done.seconds
            harness.print_row(name, f"{done.size / 1e6:,.0f}", done.seconds, done.floor, *ratios, done.peak_bytes / 1e9)


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    measure("The corpus", options.corpus, FORMATS, options.repeats)
    if options.large:
        measure("Ten times it", options.large, FORMATS[:-1], options.repeats)


if __name__ == "__main__":
    main()
