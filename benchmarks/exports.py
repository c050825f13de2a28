"""Each export as a whole process, beside a process that writes and syncs as many bytes. The target is 2 times.

    python -m benchmarks.exports CORPUS [--large CORPUS10] [--repeats 3]

The two take turns, and each figure is a median. Start-up is what each takes for one document. The store is in the page
cache, as far as it fits. The mixture has two phases, and as many tokens as the corpus. `--large` leaves out `blt`,
which would write 17 GB.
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
    with harness.project(sources=harness.corpus_sources(corpus) | {"one": {"path": "one"}}, **sections) as config:
        harness.write_texts(config.parent / "one", ["One document."])
        harness.data_assets(config, "build", *([] if "blt" in formats else ["--select", "shards"]))
        half = {"tokens": int(harness.ask(config, "SELECT sum(length) FROM shards")[0]) // 2, "weights": {"*": 1}}
        mixtures = {"mix": [half, half | {"seq_len": 8192}], "one": [{"tokens": 1, "weights": {"one": 1}}]}
        harness.update_config(config, mixtures={name: {"phases": phases} for name, phases in mixtures.items()})
        harness.data_assets(config, "build", "--select", "mixture")

        def typical(arguments: str) -> Export:
            return Export(*map(median, zip(*(export(config, arguments) for _ in range(repeats)), strict=True)))

        headers = [
            "MB",
            "Seconds",
            "Floor, s",
            "Times",
            "Start-up, s",
            "Times, after start-up",
            "Cores busy",
            "Peak GB",
        ]
        harness.print_header([title, *headers])
        for name in formats:
            done = typical(name)
            start = typical("nanotron --mixture one" if name == MIXED else f"{name} --partition one")
            own, floor = done.seconds - start.seconds, done.floor - start.floor
            cells = [done.seconds, done.floor, done.seconds / done.floor, start.seconds]
            cells += [
                own / floor if min(own, floor) > 0 else "",
                done.cpu_seconds / done.seconds,
                done.peak_bytes / 1e9,
            ]
            harness.print_row(name, f"{done.size / 1e6:,.0f}", *cells)


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    measure("The corpus", options.corpus, FORMATS, options.repeats)
    if options.large:
        measure("Ten times it", options.large, FORMATS[:-1], options.repeats)


if __name__ == "__main__":
    main()
