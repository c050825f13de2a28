"""Every feature through every interface, on every input, beside its floor or its fastest peer.

    python -m benchmarks.matrix CORPUS [--large CORPUS10] [--inputs NAME ...] [--features NAME ...] [--no-dagster]

A build of one asset is timed as a whole process whose inputs stand ready: `build --select`, and the run that Dagster
launches to materialize all of the asset's partitions. `floors` and `readers` say what each feature is compared with.
The features `commands`, `exports` and `python` each stand for several rows.
"""

import json
import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import dagster_runs, exports, harness, shapes
from data_assets.graph import open_project
from data_assets.store.refs import Node

COMMAND, DAGSTER, PYTHON = "command", "Dagster", "Python"
SAMPLE_MB = 32
TOKEN_ASSETS = ("chunks", "selection", "tokenizer", "shards", "structure")
BYTE_ASSETS = ("byte_shards", "entropy_model", "patcher", "entropies", "patches")
NEAR_DEDUP = "near dedup"
READING = ("commands", "exports", "python")
FEATURES = (*TOKEN_ASSETS, *BYTE_ASSETS, *READING, NEAR_DEDUP)  # The last outdates the rest.
QUERY = "SELECT partition, count(*), sum(length) FROM shards GROUP BY ALL"


class Timing(NamedTuple):
    feature: str
    interface: str
    seconds: float
    floor: float


def settings(corpus: Path, pretrained: str | None) -> dict[str, Any]:
    """Only JavaScript is parsed for `structure`: all the code of ten times the corpus would take half an hour."""
    sources = harness.corpus_sources(corpus)
    sources = {name: source if name == shapes.PARSED else {"path": source["path"]} for name, source in sources.items()}
    tokenizer = {"pretrained": pretrained} if pretrained else {"sample_mb": SAMPLE_MB}
    return {"sources": sources, "tokenizers": {"t": tokenizer | {"structure": True}}}


def floor(name: str, config: Path, **more: Any) -> float:
    """The floor is told where the files are, so that it loads none of this package's store."""
    project, files = open_project(config), {}
    for node in project.nodes():
        for part in manifest.parts if (manifest := project.store.current(node)) else ():
            for role, file in part.files.items():
                files.setdefault(role, {})[str(project.store.objects.path(file))] = node.partition
    files["sources"] = {
        str(file): name for name, source in project.config.sources.items() for file in Path(source.path).iterdir()
    }
    if tokenizer := project.store.current(Node("tokenizer/t")):
        more["vocab_size"] = tokenizer.report["vocab_size"]
    return harness.floor(name, files | more)


def build(interface: str, config: Path, feature: str) -> float:
    asset, project = "selection" if feature == NEAR_DEDUP else feature, open_project(config)
    (own,) = project.assets_named([asset])
    prepare(config, project.assets[own].upstream)
    if feature == NEAR_DEDUP:
        harness.update_config(config, selection={"dedup": "near"})
    if interface == COMMAND:
        return harness.data_assets(config, "build", "--select", asset).seconds
    return dagster_runs.materialize(config, [asset])


def prepare(config: Path, assets: Collection[str]) -> None:
    """Build those that the chosen features have not. `raw` is timed as a part of `chunks`."""
    if selection := [word for asset in assets if asset != "raw" for word in ("--select", asset)]:
        harness.data_assets(config, "build", *selection)


def commands(config: Path, with_bytes: bool) -> Iterator[Timing]:
    document = harness.ask(config, "SELECT max(id) FROM documents")[0]
    for feature, arguments, floor_name in [
        ("status", ["status"], "stat"),
        ("build, nothing to do", ["build", *([] if with_bytes else ["--select", "structure"])], "stat"),
        ("gc", ["gc"], "stat"),
        ("verify", ["verify"], "verify"),
        ("sql", ["sql", QUERY], "sql"),
        ("show", ["show", document], "show"),
    ]:
        yield Timing(feature, COMMAND, harness.data_assets(config, *arguments).seconds, floor(floor_name, config))


def reading(config: Path, feature: str, with_bytes: bool) -> Iterator[Timing]:
    if feature == "commands":
        yield from commands(config, with_bytes)
    elif feature == "exports":
        for name in ("megatron", "nanotron", "parquet", *["blt"] * with_bytes):
            done = exports.export(config, name)
            yield Timing(f"export {name}", COMMAND, done.seconds, done.floor)
    else:
        run = harness.run(sys.executable, "-m", "benchmarks.readers", config, QUERY, *["--bytes"] * with_bytes)
        yield from (Timing(name, PYTHON, *seconds) for name, seconds in json.loads(run.output).items())


def measure(corpus: Path, pretrained: str | None, chosen: Collection[str], with_dagster: bool) -> Iterator[Timing]:
    """A pretrained tokenizer changes only what is made of tokens, so only that is timed with one."""
    assets, floors = TOKEN_ASSETS + (() if pretrained else BYTE_ASSETS), {}
    with harness.project(**settings(corpus, pretrained)) as config:
        for feature in filter(chosen.__contains__, (*assets, *READING) if pretrained else FEATURES):
            if feature in READING:
                prepare(config, assets)
                yield from reading(config, feature, not pretrained)
                continue
            seconds = build(COMMAND, config, feature)
            name = "import_tokenizer" if pretrained and feature == "tokenizer" else feature.replace(" ", "_")
            floors[feature] = floor(name, config, sample_mb=SAMPLE_MB, pretrained=pretrained)
            yield Timing(feature, COMMAND, seconds, floors[feature])
    with harness.project(**settings(corpus, pretrained)) as config:
        for feature in floors if with_dagster else ():
            yield Timing(feature, DAGSTER, build(DAGSTER, config, feature), floors[feature])


def print_table(results: dict[str, list[Timing]]) -> None:
    cells = {(name, each.feature, each.interface): each for name, timings in results.items() for each in timings}
    rows = list(dict.fromkeys(key[1:] for key in cells))
    features = list(dict.fromkeys(feature for feature, _ in rows))
    print("\nSeconds, and in brackets as a multiple of the floor's or the peer's:")
    harness.print_header(["Feature", "Through", *results])
    for feature, interface in sorted(rows, key=lambda row: features.index(row[0])):
        found = (cells.get((name, feature, interface)) for name in results)
        harness.print_row(feature, interface, *((each and _cell(each)) or "" for each in found))


def _cell(timing: Timing) -> str:
    ratio = timing.seconds / timing.floor
    return f"{timing.seconds:.{2 if timing.seconds < 1 else 1}f} ({ratio:.{1 if ratio < 10 else 0}f})"


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--inputs", nargs="+", choices=shapes.NAMES, default=shapes.NAMES)
    parser.add_argument("--features", nargs="+", choices=FEATURES, default=FEATURES)
    parser.add_argument("--no-dagster", action="store_true")
    options = parser.parse_args()
    results: dict[str, list[Timing]] = {}
    for name, corpus, pretrained in shapes.inputs(options.corpus, options.large, options.inputs):
        for timing in measure(corpus, pretrained, options.features, not options.no_dagster):
            print(f"{name}: {timing.feature}, {timing.interface}: {_cell(timing)}", file=sys.stderr)
            results.setdefault(name, []).append(timing)
    print_table(results)


if __name__ == "__main__":
    main()
