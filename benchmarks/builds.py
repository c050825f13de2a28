"""Default builds of every asset: as a whole process, and each stage apart from its checks."""

import sys
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks import harness, shapes
from data_assets.engine.build import Build
from data_assets.engine.plan import make_plan
from data_assets.engine.project import Project
from data_assets.engine.workers import Workers, start_workers
from data_assets.graph import open_project


class Cost(NamedTuple):
    seconds: float
    bytes_from_disk: int  # On the whole machine.


def commands(name: str, corpus: Path) -> None:
    with harness.project(sources=harness.corpus_sources(corpus)) as config:
        first = harness.data_assets(config, "build")
        harness.print_row(name, first.seconds, first.peak_bytes / 1e9)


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
    parser.add_argument("--only", choices=["commands", "stages"])
    options = parser.parse_args()

    if options.only != "stages":
        helped = min(harness.run(sys.executable, "-m", "data_assets", "--help").seconds for _ in range(3))
        print(f"\n--help: {helped:.2f} s")
        harness.print_header(["input", "first build, s", "peak GB"])
        for name, corpus, _ in shapes.inputs(options.corpus, None, [shapes.CORPUS, "1 MB", "200 partitions"]):
            commands(name, corpus)

    if options.only != "commands":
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
