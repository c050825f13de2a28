"""Every benchmark that needs no GPU, in turn, as Markdown on standard output. It takes hours on two cores.

Run `make peers` first. Each module's own `--help` gives its method, and the options that make it shorter.
"""

import subprocess
import sys
from pathlib import Path

from benchmarks import harness

WITH_LARGE = ("shards", "builds", "sources", "tokens", "loading", "exports", "entropy", "cluster")
CORPUS_ONLY = ("streaming", "curation", "curation_dedup", "dagster_runs", "patchers")
MODULES = (*WITH_LARGE, *CORPUS_ONLY, "planning", "filters", "extraction", "steps", "matrix")


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--pages", type=Path, help="web pages and their articles, as benchmarks.extraction describes")
    parser.add_argument("--crawl", type=Path, help="a folder of WARC files, from benchmarks.make_crawl")
    parser.add_argument("--only", nargs="+", choices=MODULES, default=MODULES)
    options = parser.parse_args()
    large = ["--large", options.large] if options.large else []
    arguments = {name: [options.corpus, *large] for name in (*WITH_LARGE, "matrix")}
    arguments |= {name: [options.corpus] for name in CORPUS_ONLY}
    arguments |= {"planning": [], "filters": [options.pages], "extraction": [options.pages], "steps": [options.crawl]}
    arguments["curation_dedup"] += ["--documents", "2000000", "20000000"] if options.large else []
    failed = []
    for name in options.only:
        print(f"\n## {name}", flush=True)
        if None in arguments[name]:
            print(f"\nSkipped: it needs {'--crawl' if name == 'steps' else '--pages'}.")
        elif subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *arguments[name]]).returncode:
            failed.append(name)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
