"""What Dagster adds to a build, to a materialization from the UI, and to watching many files.

The text is cut small, so that the figures are overheads: they do not grow with the data.
"""

import json
import shutil
import sys
import time
from itertools import islice
from pathlib import Path

import dagster as dg

from benchmarks import harness
from data_assets.engine.build import Build
from data_assets.engine.plan import make_plan
from data_assets.graph import open_project
from data_assets.orchestration import build_definitions
from data_assets.orchestration.recording import open_instance, record_build

_PREAMBLE = "import pathlib, sys\nfrom data_assets.graph import open_project\nfile = pathlib.Path(sys.argv[1])\n"
ENGINE = """
from data_assets.engine.build import Build
from data_assets.engine.plan import make_plan
project = open_project(file)
with Build(project, make_plan(project, project.nodes(partitions=sys.argv[2:]))) as build:
    assert all(outcome.state.condition == "fresh" for outcome in build)
"""
# What the process of a run launched in the UI does.
RUN = """
from data_assets.orchestration.recording import open_instance
from data_assets.orchestration import build_definitions
with open_instance(open_project(file)) as instance:
    job = build_definitions(file).resolve_job_def("all_assets")
    job.execute_in_process(instance=instance, partition_key=sys.argv[2])
"""


def script(body: str, config: Path, *arguments: str) -> float:
    return harness.run(sys.executable, "-c", _PREAMBLE + body, config, *arguments).seconds


def write_partitions(folder: Path, corpus: Path, partitions: int, total_bytes: int) -> Path:
    records = (record for file in harness.corpus_files(corpus) for record in harness.read_records(file))
    texts = (text[:1000] for r in records if len(text := r.get("text") or r.get("content") or r["code"]) >= 1000)
    for index in range(partitions):
        rows = (json.dumps({"text": text}) + "\n" for text in islice(texts, total_bytes // partitions // 1000))
        (folder / f"p{index}.jsonl").write_text("".join(rows))
    sources = {f"p{index}": {"path": f"p{index}.jsonl"} for index in range(partitions)}
    return harness.write_config(folder, sources=sources, tokenizers={"bpe": {"vocab_size": 2000}})


def first_builds(config: Path, partitions: int) -> None:
    store = config.parent / "store"
    engine = script(ENGINE, config)
    shutil.rmtree(store)
    harness.print_row(f"First build, {partitions} partitions", engine, harness.data_assets(config, "build").seconds, "")


def one_partition(config: Path) -> None:
    source, seconds = config.parent / "p0.jsonl", []
    for way in (
        lambda: script(ENGINE, config, "p0"),
        lambda: harness.data_assets(config, "build", "--partition", "p0").seconds,
        lambda: script(RUN, config, "p0"),
    ):
        source.write_text(source.read_text() + json.dumps({"text": f"Edit {len(seconds)}"}) + "\n")
        seconds.append(way())
    harness.print_row("One edited partition, every asset", *seconds)
    fresh = script(ENGINE, config, "p0"), harness.data_assets(config, "build").seconds, script(RUN, config, "p0")
    harness.print_row("Nothing to do", *fresh)


def recording(config: Path) -> tuple[float, int]:
    """Seconds to record a finished build in a new instance, plots included, and the number of materializations."""
    project = open_project(config)
    with Build(project, make_plan(project, project.nodes())) as build:
        outcomes = list(build)
    shutil.rmtree(project.store.dagster_home)
    return harness.timed(lambda: record_build(project, outcomes))[0], len(outcomes)


def sensor_tick(files: int) -> None:
    with harness.project(sources={"repo": {"path": "repo", "files": "**/*.txt"}}) as config:
        for index in range(files):
            if index % 500 == 0:
                (folder := config.parent / "repo" / str(index)).mkdir(parents=True)
            (folder / f"{index}.txt").write_text(f"File {index}")
        time.sleep(2)  # Hashes of younger files are not remembered.
        harness.data_assets(config, "build", "--select", "raw")
        floor = harness.run("find", config.parent / "repo", "-size", "+9").seconds
        sensor = build_definitions(config).resolve_sensor_def("build_changes")
        with open_instance(open_project(config)) as instance:
            for label in ("none changed", "one changed"):
                seconds, _ = harness.timed(lambda: sensor(dg.build_sensor_context(instance=instance)))
                harness.print_row(f"Sensor tick, {files:,} files, {label}", seconds, f"`find` with stat: {floor:.2f}")
                (folder / f"{files - 1}.txt").write_text("Changed")


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--partitions", type=int, nargs="*", default=[7], help="try 200 too; it takes minutes")
    parser.add_argument("--files", type=int, default=100_000)
    arguments = parser.parse_args()
    for partitions in arguments.partitions:
        with harness.project() as config:
            write_partitions(config.parent, arguments.corpus, partitions, max(1_000_000, 10_000 * partitions))
            harness.print_header(["Whole process, seconds", "Bare engine", "`build`", "A run of the UI"])
            first_builds(config, partitions)
            one_partition(config)
            harness.print_header(["Part", "Seconds", "Beside"])
            harness.print_row("Importing Dagster", harness.run(sys.executable, "-c", "import dagster").seconds, "")
            seconds, count = recording(config)
            harness.print_row(f"Making an instance and recording {count:,} materializations", seconds, "")
    if arguments.files:
        sensor_tick(arguments.files)


if __name__ == "__main__":
    main()
