"""Selection: speed and memory. `curation_dedup` has near dedup beside datatrove.

    python -m benchmarks.curation CORPUS [--large CORPUS10] [--only PART ...]

The parts are speed and crowds and, only when named, gopher. `--large` adds
memory. A selection is timed from planning to its manifests, with the start of its workers and without its warnings.
"""

import json
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from benchmarks import harness
from benchmarks.harness import print_header, print_row
from data_assets import open_store
from data_assets.engine.build import Build
from data_assets.engine.plan import make_plan
from data_assets.graph import open_project

QUIET = {"skip": ["few_empty", "few_garbled", "few_duplicates", "no_leakage", "few_dropped"]}
NEAR = {"dedup": "near"}


def build_here(config: str, *assets: str) -> None:
    def build() -> None:
        project = open_project(Path(config))
        with Build(project, make_plan(project, project.nodes(assets))) as outcomes:
            if failed := [outcome.state.reason for outcome in outcomes if outcome.state.condition == "failed"]:
                sys.exit(failed[0])

    print(harness.timed(build)[0])


def build(config: Path, *assets: str) -> harness.Run:
    call = f"from benchmarks.curation import build_here; build_here(*{(str(config), *assets)})"
    run = harness.run(sys.executable, "-c", call)
    return replace(run, seconds=float(run.output))


def select(config: Path, selection: dict[str, Any]) -> harness.Run:
    if not (config.parent / "store").exists():
        build(config, "chunks")
    harness.write_config(config.parent, **json.loads(config.read_text()) | {"selection": selection, "checks": QUIET})
    return build(config, "selection")


def ask(config: Path, query: str) -> list[Any]:
    return open_store(config).sql(query).column(0).to_pylist()


def report(name: str, config: Path, run: harness.Run) -> None:
    size, dropped = ask(config, "SELECT sum(bytes) FROM documents")[0], ask(config, "SELECT count(*) FROM dropped")[0]
    print_row(name, run.seconds, float(size) / 1e6 / run.seconds, run.peak_bytes // 10**6, f"{dropped:,}")


def rates(first: str) -> None:
    print_header([first, "Seconds", "MB/s", "Peak MB", "Dropped"])


def write_texts(folder: Path, texts: list[str], files: int = 1) -> None:
    (folder / "data").mkdir()
    for number in range(files):
        own = texts[number * len(texts) // files : (number + 1) * len(texts) // files]
        (folder / f"data/{number}.jsonl").write_bytes(msgspec.json.Encoder().encode_lines({"text": t} for t in own))


def texts_of(folder: Path) -> list[str]:
    return [record["text"] for file in harness.corpus_files(folder) for record in harness.read_records(file)]


def near_on(name: str, texts: list[str], files: int = 2) -> None:
    with harness.project(sources={"data": {"path": "data"}}) as config:
        write_texts(config.parent, texts, files)
        report(name, config, select(config, NEAR))


def speed(corpus: Path) -> None:
    rates("Selection")
    with harness.project(sources=harness.corpus_sources(corpus)) as config:
        write_texts(config.parent, [text[-2000:] for text in texts_of(corpus / "prose")])
        for name, selection in {
            "nothing set (the floor)": {},
            "exact dedup": {"dedup": "exact"},
            "near dedup": NEAR,
            "where": {"where": "length(text) > 200"},
            "starcoder": {"filters": "starcoder"},
            "gopher": {"filters": "gopher"},
            "decontaminate, 6 MB of benchmarks": {"decontaminate": "data"},
        }.items():
            report(name, config, select(config, selection))


def memory(corpus: Path, large: Path) -> None:
    rates("Dedup")
    for name, folder in (("the corpus", corpus), ("ten times the corpus", large)):
        with harness.project(sources=harness.corpus_sources(folder)) as config:
            for dedup in ("exact", "near"):
                report(f"{dedup}, {name}", config, select(config, {"dedup": dedup}))


def crowds(corpus: Path) -> None:
    rates("Near dedup of one 1 kB document")
    text = max(texts_of(corpus / "prose"), key=len)[:1000]
    for count in (25_000, 100_000):
        near_on(f"{count:,} copies", [text] * count)
        near_on(f"{count:,} copies, each with its number", [f"{text} {number}" for number in range(count)])


def gopher(corpus: Path) -> None:
    from benchmarks.curation_peers import HAS_SPACY, datatrove_gopher

    if not HAS_SPACY:
        print("\nThe comparison with datatrove's Gopher filter needs its word tokenizer: pip install spacy")
        return
    texts = texts_of(corpus / "prose")
    with harness.project(sources={"data": {"path": "data"}}) as config:
        write_texts(config.parent, texts)
        select(config, {"filters": "gopher"})
        ours = ask(config, "SELECT reason FROM documents LEFT JOIN dropped USING (id) ORDER BY source_row")
    with ProcessPoolExecutor() as pool:
        pairs = list(zip(ours, pool.map(datatrove_gopher, texts, chunksize=16), strict=True))
    verdicts = Counter(("dropped",) * 2 if all(pair) else tuple(reason or "kept" for reason in pair) for pair in pairs)
    print_header([f"Gopher on {len(texts):,} prose documents: ours", "datatrove", "Documents", "Share"])
    for pair, count in verdicts.most_common():
        print_row(*pair, f"{count:,}", f"{count / len(texts):.2%}")


if __name__ == "__main__":
    usual = [speed, crowds]
    parts = {part.__name__: part for part in [*usual, gopher]}
    parser = harness.parser(__doc__)
    parser.add_argument("--only", nargs="*", choices=parts, default=[part.__name__ for part in usual])
    arguments = parser.parse_args()
    for name in arguments.only:
        parts[name](arguments.corpus)
    if arguments.large:
        memory(arguments.corpus, arguments.large)
