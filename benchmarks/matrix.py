"""Every feature through every interface, on every input, beside its floor or its fastest peer.

    python -m benchmarks.matrix CORPUS [--large CORPUS10] [--inputs NAME ...] [--no-dagster]

A build of one asset is timed as a whole process whose inputs stand ready: `build --select`, and the run that Dagster
launches to materialize all of the asset's partitions. `floors` and `readers` say what each feature is compared with.
"""

import json
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import harness, shapes
from data_assets import open_store
from data_assets.graph import open_project
from data_assets.store.refs import Node

COMMAND, DAGSTER, PYTHON = "command", "Dagster", "Python"
SAMPLE_MB = 32
TOKEN_ASSETS = ("chunks", "selection", "tokenizer", "shards", "structure")
BYTE_ASSETS = ("byte_shards", "entropy_model", "patcher", "entropies", "patches")
NEAR_DEDUP = "near dedup"
QUERY = "SELECT partition, count(*), sum(length) FROM shards GROUP BY ALL"

_MATERIALIZE = """
import pathlib, sys
from dagster import AssetKey
from data_assets.orchestration.recording import open_instance
from data_assets.orchestration import build_definitions
from data_assets.graph import open_project
project = open_project(pathlib.Path(sys.argv[1]))
(asset,) = project.assets_named(sys.argv[2:])
ends = {"start": project.partitions[0], "end": project.partitions[-1]}
tags = {} if project.is_fitted(asset) else {f"dagster/asset_partition_range_{end}": key for end, key in ends.items()}
with open_instance(project) as instance:
    job = build_definitions(project.config.file).resolve_job_def("all_assets")
    job.execute_in_process(instance=instance, asset_selection=[AssetKey(asset.replace("/", "_"))], tags=tags)
"""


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
    with tempfile.TemporaryDirectory() as out:
        (plan := Path(out, "plan.json")).write_text(json.dumps(files | more | {"out": out}))
        return harness.run(sys.executable, "-m", "benchmarks.floors", name, plan).seconds


def build(interface: str, config: Path, feature: str) -> float:
    if feature == NEAR_DEDUP:
        harness.write_config(config.parent, **json.loads(config.read_text()), selection={"dedup": "near"})
    asset = "selection" if feature == NEAR_DEDUP else feature
    if interface == COMMAND:
        return harness.data_assets(config, "build", "--select", asset).seconds
    return harness.run(sys.executable, "-c", _MATERIALIZE, config, asset).seconds


def commands(config: Path, with_bytes: bool) -> Iterator[Timing]:
    document = open_store(config).sql("SELECT max(id) FROM documents")[0][0].as_py()
    for feature, arguments, floor_name in [
        ("status", ["status"], "stat"),
        ("build, nothing to do", ["build", *([] if with_bytes else ["--select", "structure"])], "stat"),
        ("gc", ["gc"], "stat"),
        ("verify", ["verify"], "verify"),
        ("sql", ["sql", QUERY], "sql"),
        ("show", ["show", document], "show"),
    ]:
        yield Timing(feature, COMMAND, harness.data_assets(config, *arguments).seconds, floor(floor_name, config))
    for name in ("megatron", "nanotron", "parquet", *["blt"] * with_bytes):
        seconds = harness.data_assets(config, "export", name, str(out := config.parent / "export")).seconds
        size = sum(path.stat().st_size for path in out.rglob("*"))
        shutil.rmtree(out)
        yield Timing(f"export {name}", COMMAND, seconds, floor("write", config, size=size))


def measure(corpus: Path, pretrained: str | None, with_dagster: bool) -> Iterator[Timing]:
    """A pretrained tokenizer changes only what is made of tokens, so only that is timed with one."""
    assets = TOKEN_ASSETS + (() if pretrained else BYTE_ASSETS)
    last, floors = () if pretrained else (NEAR_DEDUP,), {}
    with harness.project(**settings(corpus, pretrained)) as config:
        for feature in (*assets, *last):
            if feature == NEAR_DEDUP:  # It outdates the rest, so all that reads the store comes first.
                yield from reading(config, with_bytes=True)
            seconds = build(COMMAND, config, feature)
            name = "import_tokenizer" if pretrained and feature == "tokenizer" else feature.replace(" ", "_")
            floors[feature] = floor(name, config, sample_mb=SAMPLE_MB, pretrained=pretrained)
            yield Timing(feature, COMMAND, seconds, floors[feature])
        if pretrained:
            yield from reading(config, with_bytes=False)
    with harness.project(**settings(corpus, pretrained)) as config:
        for feature in floors if with_dagster else ():
            yield Timing(feature, DAGSTER, build(DAGSTER, config, feature), floors[feature])


def reading(config: Path, *, with_bytes: bool) -> Iterator[Timing]:
    yield from commands(config, with_bytes)
    found = harness.run(sys.executable, "-m", "benchmarks.readers", config, QUERY, *["--bytes"] * with_bytes).output
    yield from (Timing(feature, PYTHON, *seconds) for feature, seconds in json.loads(found).items())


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
    parser.add_argument("--no-dagster", action="store_true")
    options = parser.parse_args()
    results: dict[str, list[Timing]] = {}
    for name, corpus, pretrained in shapes.inputs(options.corpus, options.large, options.inputs):
        for timing in measure(corpus, pretrained, not options.no_dagster):
            print(f"{name}: {timing.feature}, {timing.interface}: {_cell(timing)}", file=sys.stderr)
            results.setdefault(name, []).append(timing)
    print_table(results)


if __name__ == "__main__":
    main()
