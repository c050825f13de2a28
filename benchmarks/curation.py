"""The speed of each setting of `selection`: `python -m benchmarks.curation CORPUS`.

A selection is timed from planning to its manifests, with the start of its workers and without its warnings.
`curation_dedup` has near dedup beside datatrove.
"""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks import harness
from benchmarks.harness import ask, print_header, print_row

QUIET = {"skip": ["few_empty", "few_garbled", "few_duplicates", "no_leakage", "few_dropped"]}
SELECTIONS: dict[str, dict[str, Any]] = {
    "nothing set (the floor)": {},
    "exact dedup": {"dedup": "exact"},
    "near dedup": {"dedup": "near"},
    "where": {"where": "length(text) > 200"},
    "starcoder": {"filters": "starcoder"},
    "gopher": {"filters": "gopher"},
    "decontaminate, with the end of each prose document": {"decontaminate": "data"},
}
_BUILD = "import sys; from benchmarks.harness import Path, build; print(build(Path(sys.argv[1]), sys.argv[2])[0])"


def build(config: Path, asset: str) -> harness.Run:
    """In a process of its own, for its peak memory."""
    run = harness.run(sys.executable, "-c", _BUILD, config, asset)
    return replace(run, seconds=float(run.output))


def select(config: Path, selection: dict[str, Any], asset: str = "selection") -> harness.Run:
    if not (config.parent / "store").exists():
        build(config, "chunks")
    harness.update_config(config, selection=selection, checks=QUIET)
    return build(config, asset)


def warm_up() -> None:
    """Numba compiles once for each install."""
    with harness.project(sources={"data": {"path": "data"}}) as config:
        harness.write_texts(config.parent / "data", ["one two three four five six seven eight é² the and. " * 9] * 4)
        harness.write_texts(config.parent / "items", ["a b c d e f g h i j k l m n"])
        select(config, {"dedup": "near", "dedup_scope": "all", "filters": "gopher", "decontaminate": "items"})


def main() -> None:
    corpus = harness.parser(__doc__, large=False).parse_args().corpus
    warm_up()
    print_header(["Selection", "Seconds", "MB/s", "Peak GB", "Dropped"])
    with harness.project(sources=harness.corpus_sources(corpus)) as config:
        harness.write_texts(config.parent / "data", [text[-2000:] for text in harness.texts_of(corpus / "prose")])
        for name, selection in SELECTIONS.items():
            run, megabytes = select(config, selection), float(ask(config, "SELECT sum(bytes) FROM documents")[0]) / 1e6
            dropped = ask(config, "SELECT count(*) FROM dropped")[0]
            print_row(name, run.seconds, megabytes / run.seconds, run.peak_bytes / 1e9, f"{dropped:,}")


if __name__ == "__main__":
    main()
