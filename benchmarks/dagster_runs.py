"""What Dagster adds to a build, to a materialization from the UI, and to watching many files.

The text is cut small, so that the figures are overheads: they do not grow with the data.
"""

import json
import shutil
import sys
import time
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from benchmarks import harness

PARTITIONS = 7
_ENGINE = "import sys; from benchmarks.harness import Path, build; build(Path(sys.argv[1]), partitions=sys.argv[2:])"
# What the process of a run that is launched in the UI does.
_RUN = """
import json, pathlib, sys
from data_assets.orchestration import build_definitions
from data_assets.orchestration.names import RANGE_TAGS, Names
from data_assets.orchestration.recording import open_instance
names, (assets, partitions) = Names(pathlib.Path(sys.argv[1])), json.loads(sys.argv[2])
project = names.project()
assets, partitions = project.assets_named(assets), project.partitions_named(partitions)
tags = dict(zip(RANGE_TAGS, (partitions[0], partitions[-1]))) if any(map(project.is_partitioned, assets)) else {}
with open_instance(project) as instance:
    job = build_definitions(names.config_file).resolve_job_def("all_assets")
    job.execute_in_process(instance=instance, asset_selection=list(map(names.keys(project).get, assets)), tags=tags)
"""


def engine(config: Path, *partitions: str) -> float:
    return harness.run(sys.executable, "-c", _ENGINE, config, *partitions).seconds


def materialize(config: Path, assets: Sequence[str] = (), partitions: Sequence[str] = ()) -> float:
    return harness.run(sys.executable, "-c", _RUN, config, json.dumps([assets, partitions])).seconds


def write_partitions(folder: Path, corpus: Path) -> None:
    """A megabyte in all."""
    records = (record for file in harness.corpus_files(corpus) for record in harness.read_records(file))
    texts = [*islice((record["text"][:1000] for record in records if len(record["text"]) >= 1000), 1000)]
    for index in range(PARTITIONS):
        harness.write_texts(folder / f"p{index}", texts[index::PARTITIONS])
    sources = {f"p{index}": {"path": f"p{index}"} for index in range(PARTITIONS)}
    harness.write_config(folder, sources=sources, tokenizers={"bpe": {"vocab_size": 2000}})


def first_builds(config: Path) -> None:
    alone = engine(config)
    shutil.rmtree(config.parent / "store")
    harness.print_row(f"First build, {PARTITIONS} partitions", alone, harness.data_assets(config, "build").seconds, "")


def one_partition(config: Path) -> None:
    source, seconds = config.parent / "p0/0.jsonl", []
    for way in (
        lambda: engine(config, "p0"),
        lambda: harness.data_assets(config, "build", "--partition", "p0").seconds,
        lambda: materialize(config, partitions=["p0"]),
    ):
        source.write_text(source.read_text() + json.dumps({"text": f"Edit {len(seconds)}"}) + "\n")
        seconds.append(way())
    harness.print_row("One edited partition, every asset", *seconds)
    fresh = engine(config), harness.data_assets(config, "build").seconds, materialize(config)
    harness.print_row("Nothing to do", *fresh)


def sensor_tick(files: int) -> None:
    import dagster as dg

    from data_assets.graph import open_project
    from data_assets.orchestration import build_definitions
    from data_assets.orchestration.recording import open_instance

    harness.print_header([f"A sensor's tick on {files:,} files", "Seconds", "`find` with stat"])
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
                harness.print_row(label, seconds, floor)
                (folder / f"{files - 1}.txt").write_text("Changed")


def main() -> None:
    parser = harness.parser(__doc__, large=False)
    parser.add_argument("--files", type=int, default=100_000, help="that the sensor watches")
    options = parser.parse_args()
    with harness.project() as config:
        write_partitions(config.parent, options.corpus)
        harness.print_header(["Whole process, seconds", "The engine alone", "`build`", "A run of the UI"])
        first_builds(config)
        one_partition(config)
    sensor_tick(options.files)


if __name__ == "__main__":
    main()
