"""Default builds of every asset: as a whole process, in many partitions, and each stage apart from its checks.

Many partitions are compared with the same files as one source. "Bare events" are as many materializations as the build
records, with no metadata or tags, reported to a plain Dagster instance.
"""

import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

from benchmarks import dagster_runs, harness, shapes
from data_assets.engine.build import Build
from data_assets.engine.plan import make_plan
from data_assets.engine.project import Project
from data_assets.engine.workers import Workers, start_workers
from data_assets.graph import open_project

PARTITIONS = 300
_REPEATS = 3


class Cost(NamedTuple):
    seconds: float
    bytes_from_disk: int  # On the whole machine.


def commands(name: str, corpus: Path) -> None:
    runs = []
    for _ in range(_REPEATS):
        with harness.project(sources=harness.corpus_sources(corpus)) as config:
            runs.append(harness.data_assets(config, "build"))
    harness.print_row(name, median(run.seconds for run in runs), median(run.peak_bytes for run in runs) / 1e9)


def bare_events(config: Path) -> float:
    import dagster as dg

    nodes = open_project(config).nodes()
    events = [dg.AssetMaterialization(node.key.kind, partition=node.partition) for node in nodes]
    with tempfile.TemporaryDirectory() as home:
        Path(home, "dagster.yaml").write_text("telemetry: {enabled: false}")
        with dg.DagsterInstance.from_config(home) as instance:
            return harness.timed(lambda: list(map(instance.report_runless_asset_event, events)))[0]


def partitions(corpus: Path, size: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        shapes.many_partitions(corpus, Path(folder), PARTITIONS, size)
        with harness.project(sources={"all": {"path": folder}}) as config:
            one = harness.data_assets(config, "build").seconds
        with harness.project(sources=harness.corpus_sources(Path(folder))) as config:
            many = harness.data_assets(config, "build").seconds
            shutil.rmtree(config.parent / "store")
            times = many, dagster_runs.engine(config), bare_events(config)
    harness.print_row(f"{size / 1e6:g}", one, *(f"{seconds:.1f} ({seconds / one:.1f})" for seconds in times))


def _engine_cost(project: Project, assets: list[str], workers: Workers) -> Cost:
    def build() -> None:
        with Build(project, make_plan(project, project.nodes(assets)), workers=workers) as outcomes:
            for outcome in outcomes:
                if outcome.state.condition == "failed":
                    raise RuntimeError(f"{outcome.node}: {outcome.state.reason}")

    before = psutil.disk_io_counters().read_bytes
    return Cost(harness.timed(build)[0], psutil.disk_io_counters().read_bytes - before)


def stages(corpus: Path) -> tuple[float, dict[str, Cost]]:
    """Megabytes of text, and costs: one asset at a time with no checks, then all the checks on the finished work."""
    with harness.project(sources=harness.corpus_sources(corpus)) as config:
        unchecked = open_project(config)
        unchecked.checks = dict.fromkeys(unchecked.checks, [])  # noqa: RUF024
        workers = start_workers(unchecked.config.compute, unchecked.store)
        try:
            costs = {asset: _engine_cost(unchecked, [asset], workers) for asset in unchecked.assets}
            costs["checks"] = _engine_cost(open_project(config), [], workers)
        finally:
            workers.close()
        return harness.text_bytes(config) / 1e6, costs


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--only", choices=["commands", "partitions", "stages"])
    options = parser.parse_args()

    if options.only in (None, "commands"):
        helped = min(harness.run(sys.executable, "-m", "data_assets", "--help").seconds for _ in range(3))
        print(f"\n--help: {helped:.2f} s")
        harness.print_header(["input", f"first build, median of {_REPEATS}, s", "peak GB"])
        for name, corpus, _ in shapes.inputs(options.corpus, None, [shapes.CORPUS, "1 MB"]):
            commands(name, corpus)

    if options.only in (None, "partitions"):
        columns = f"{PARTITIONS} partitions", "the engine alone", "bare events"
        harness.print_header(["MB a partition", "as one, s", *(f"{name}, s (times)" for name in columns)])
        for size in (250_000, 800_000):
            partitions(options.corpus, size)

    if options.only in (None, "stages"):
        runs = [stages(corpus.absolute()) for corpus in (options.corpus, options.large) if corpus]
        units = ("s", "MB/s", "GB from disk")
        harness.print_header(["stage", *(f"{unit} at {size:,.0f} MB" for size, _ in runs for unit in units)])
        for stage in runs[0][1]:
            cells = [
                (c[stage].seconds, f"{size / c[stage].seconds:,.0f}", c[stage].bytes_from_disk / 1e9)
                for size, c in runs
            ]
            harness.print_row(stage, *(cell for own in cells for cell in own))
        shares = ", ".join(f"{c['checks'].seconds / sum(cost.seconds for cost in c.values()):.0%}" for _, c in runs)
        print(f"\nThe checks' share of the time: {shares}")


if __name__ == "__main__":
    main()
