"""Every benchmark in turn, as Markdown on standard output. With `--large` it takes about 40 minutes on two cores."""

import subprocess
import sys
from pathlib import Path

from benchmarks import harness

WITH_LARGE = ("shards", "builds", "sources", "tokens", "entropy", "curation", "loading", "cluster")

parser = harness.parser(__doc__)
parser.add_argument("--large", type=Path, help="ten times the corpus, from benchmarks.scale_corpus")
options = parser.parse_args()
large = ["--large", options.large] if options.large else []
runs = {name: [options.corpus, *large] for name in WITH_LARGE} | {"dagster_runs": [options.corpus], "planning": []}
failed = []
for name, arguments in runs.items():
    print(f"\n## {name}", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *arguments]).returncode:
        failed.append(name)
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
