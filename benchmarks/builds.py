"""Default builds of every asset: as a whole process, and each stage apart from its checks."""

import sys
from pathlib import Path

from benchmarks import harness, shapes
from data_assets.pipeline.build import Build
from data_assets.pipeline.plan import make_plan
from data_assets.pipeline.project import Project
from data_assets.pipeline.workers import Workers, start_workers


def commands(name: str, corpus: Path) -> None:
    with harness.project(sources=harness.corpus_sources(corpus)) as config:
        first = harness.data_assets(config, "build")
        harness.print_row(name, first.seconds, first.peak_bytes / 1e9)


def _engine_seconds(project: Project, assets: list[str], workers: Workers) -> float:
    def build() -> None:
        with Build(project, make_plan(project, project.nodes(assets)), workers=workers) as outcomes:
            for outcome in outcomes:
                if outcome.state.condition == "failed":
                    raise RuntimeError(f"{outcome.node}: {outcome.state.reason}")

    return harness.timed(build)[0]


def stages(corpus: Path) -> tuple[float, dict[str, float]]:
    """Megabytes of text, and seconds: one asset at a time with no checks, then all the checks on the finished work."""
    with harness.project(sources=harness.corpus_sources(corpus)) as config:
        unchecked = Project(config)
        unchecked.checks = dict.fromkeys(unchecked.checks, [])  # noqa: RUF024
        workers = start_workers(unchecked.config.compute, unchecked.store)
        try:
            seconds = {asset: _engine_seconds(unchecked, [asset], workers) for asset in unchecked.stages}
            seconds["checks"] = _engine_seconds(Project(config), [], workers)
        finally:
            workers.close()
        return harness.text_bytes(config) / 1e6, seconds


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
        harness.print_header(["stage", *(f"{unit} at {size:,.0f} MB" for size, _ in runs for unit in ("s", "MB/s"))])
        for stage in runs[0][1]:
            harness.print_row(stage, *(cell for size, s in runs for cell in (s[stage], f"{size / s[stage]:,.0f}")))
        shares = ", ".join(f"{seconds['checks'] / sum(seconds.values()):.0%}" for _, seconds in runs)
        print(f"\nThe checks' share of the time: {shares}")


if __name__ == "__main__":
    main()
