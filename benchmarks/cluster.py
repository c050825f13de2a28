"""A build on a Ray cluster of two one-core nodes beside a local build on the same cores, and with a node killed.

The cluster runs on this machine, in a network namespace that has only loopback. That needs `unshare` and `ip`.
"""

import json
import shutil
import sys
import tempfile
import threading
from pathlib import Path

from benchmarks import harness, shapes
from tests.support.cluster import ADDRESS, Cluster, cluster


def build(nodes: Cluster, config: Path, corpus: Path, assets: list[str], **compute: object) -> tuple[float, list[str]]:
    """Seconds, and the data version of all that was built, from an empty store."""
    harness.write_config(config.parent, sources=harness.corpus_sources(corpus), compute=compute)
    selection = [word for asset in assets for word in ("--select", asset)]
    run = harness.run(*nodes.enter, sys.executable, "-m", "data_assets", "build", "-c", config, *selection)
    records = json.loads(harness.data_assets(config, "status", "--json").output)
    shutil.rmtree(config.with_name("store"))
    return run.seconds, [record.get("data_version") for record in records]


def main() -> None:
    parser = harness.parser(__doc__)
    options = parser.parse_args()

    with cluster() as ray, harness.project() as config, tempfile.TemporaryDirectory() as tiny:
        ray.add_node()
        second = ray.add_node()
        shapes.one_megabyte(options.corpus, Path(tiny))
        inputs = {"1 MB, to shards (start-up)": (Path(tiny), ["shards"]), "corpus, every asset": (options.corpus, [])}
        if options.large:
            inputs["ten times the corpus, to shards"] = (options.large, ["shards"])

        harness.print_header(["input", "local, s", "Ray, s", "ratio", "same bytes"])
        results = {}
        for name, work in inputs.items():
            local, expected = results[name] = build(ray, config, *work, workers=2)
            seconds, versions = build(ray, config, *work, ray=ADDRESS)
            harness.print_row(name, local, seconds, seconds / local, versions == expected)

        local, expected = results["corpus, every asset"]
        threading.Timer(local / 2, ray.kill, [second]).start()
        seconds, versions = build(ray, config, options.corpus, [], ray=ADDRESS)
        harness.print_row("corpus, one node killed midway", local, seconds, seconds / local, versions == expected)


if __name__ == "__main__":
    main()
