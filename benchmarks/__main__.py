"""Every benchmark in turn, as Markdown on standard output. With `--large` it takes over an hour on two cores."""

import subprocess
import sys

from benchmarks import harness

MODULES = (
    "matrix",
    "shards",
    "builds",
    "sources",
    "tokens",
    "entropy",
    "curation",
    "curation_dedup",
    "loading",
    "streaming",
    "cluster",
    "dagster_runs",
)

parser = harness.parser(__doc__)
options = parser.parse_args()
large = ["--large", options.large] if options.large else []
runs = {name: [options.corpus, *large] for name in MODULES} | {"planning": []}
failed = []
for name, arguments in runs.items():
    print(f"\n## {name}", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *arguments]).returncode:
        failed.append(name)
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
