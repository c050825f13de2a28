"""The n-gram model, calibration and patching: `python -m benchmarks.entropy CORPUS [--large CORPUS10]`.

`benchmarks.gpu_check` times the transformer.
"""

import json
import os
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import harness
from benchmarks.harness import build, print_header, print_row
from data_assets.engine.workers.local import LocalWorkers
from data_assets.graph import open_project

NGRAM = {"sample_mb": 64}
RULES: list[dict[str, Any]] = [
    {"target_size": 6},
    {"target_size": 8},
    {"monotonicity": True},
    {"threshold_add": 0.2, "target_size": 6},
    {"max_patch_length": 8},
    {"per_partition": True},
]


def stages(corpus: Path, rules: list[dict[str, Any]]) -> None:
    sections = {"sources": harness.corpus_sources(corpus), "entropy": NGRAM}
    with harness.project(**sections) as config:
        megabytes = sum(manifest.counts["bytes"] for manifest in build(config, "byte_shards")[1]) / 1e6
        print_header([f"File to file, {megabytes:,.0f} MB", "Seconds", "MB/s", "Target"])
        with closing(LocalWorkers(None, 0)) as workers:
            for asset, target in {"entropy_model": "", "patcher": "", "entropies": 200, "patches": 250}.items():
                seconds, _ = build(config, asset, workers=workers)
                print_row(f"{asset}, on one build's workers", seconds, megabytes / seconds if target else "", target)
        harness.write_config(config.parent, **sections, patches={"target_size": 5})
        build(config, "patcher")
        seconds, _ = build(config, "patches")
        print_row("patches alone, with starting the workers", seconds, megabytes / seconds, "")
        print_header(["patches", "Mean size", "Off target (3% at most)", "Farthest partition"])
        for rule in [{}, *rules]:
            harness.write_config(config.parent, **sections, patches=rule)
            tokens, patches = np.array(
                [[m.counts["tokens"], m.counts["patches"]] for m in build(config, "patches")[1]]
            ).T
            size, target = float(tokens.sum() / patches.sum()), rule.get("target_size", 4.5)
            farthest = max(tokens / patches / target - 1, key=abs)
            print_row(f"`{json.dumps(rule)}`", size, f"{size / target - 1:+.1%}", f"{farthest:+.1%}")


def evict(paths: list[Path]) -> None:
    """So that they are read from the disk, as in a store that is larger than memory."""
    for path in paths:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def rescoring(corpus: Path) -> None:
    """Patches from stored entropies, against patches that score the text again."""
    print_header(["store_entropies", "First patches, s", "Another rule, s", "The same from disk, s", "Byte branch, MB"])
    sources = harness.corpus_sources(corpus)
    for stored in (True, False):
        entropy = NGRAM | {"store_entropies": stored}
        with harness.project(sources=sources, entropy=entropy) as config, closing(LocalWorkers(None, 0)) as workers:
            store, seconds = open_project(config).store, []
            for threshold in (2.2, 2.3, 2.4):
                harness.write_config(config.parent, sources=sources, entropy=entropy, patches={"threshold": threshold})
                shards = build(config, "byte_shards", workers=workers)[1]
                build(config, "patcher", workers=workers)
                if threshold == 2.4:
                    read = build(config, "entropies", workers=workers)[1] if stored else shards
                    evict([store.objects.path(file) for manifest in read for file in manifest.files])
                seconds.append(build(config, "patches", workers=workers)[0])
            kept = [m for asset in ["byte_shards", *["entropies"] * stored, "patches"] for m in build(config, asset)[1]]
            print_row(stored, *seconds, sum(file.size for manifest in kept for file in manifest.files) / 1e6)


def main() -> None:
    parts = ["kernels", "stages", "rescoring"]
    parser = harness.parser(__doc__)
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    arguments = parser.parse_args()
    if "kernels" in arguments.only:
        from benchmarks import entropy_models as models  # Not above: each worker of a build imports this module.

        fitted, unseen = models.read_samples(arguments.corpus)
        models.kernels(models.quality(fitted, unseen), unseen)
    if "stages" in arguments.only:
        stages(arguments.corpus, RULES)
    if "rescoring" in arguments.only:
        rescoring(arguments.corpus)
    if arguments.large:
        stages(arguments.large, [])


if __name__ == "__main__":
    main()
