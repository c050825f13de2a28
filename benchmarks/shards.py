"""From source files to checked token shards, as a whole process, beside datatrove and the bare libraries.

datatrove is slow, so it reads only the corpus.
"""

import sys
import tempfile
from pathlib import Path

from benchmarks import harness, shapes
from data_assets.graph import open_project
from data_assets.store.refs import Node

BPE = "openai-community/gpt2"


def measure(name: str, corpus: Path, pretrained: str, with_datatrove: bool) -> None:
    with harness.project(
        sources=harness.corpus_sources(corpus), tokenizers={"t": {"pretrained": pretrained}}
    ) as config:
        harness.data_assets(config, "build", "--select", "tokenizer")
        store = open_project(config).store
        tokenizer = store.objects.path(store.current(Node("tokenizer/t")).parts[0].files["tokenizer"])

        def peer(way: str) -> float:
            with tempfile.TemporaryDirectory() as out:
                return harness.run(sys.executable, "-m", "benchmarks.peers", way, corpus, tokenizer, out).seconds

        tokens, outputs = peer("tokens"), peer("outputs")
        ours = harness.data_assets(config, "build", "--select", "shards")
        megabytes = harness.text_bytes(config) / 1e6
        lead = f"{peer('datatrove') / ours.seconds:.1f}" if with_datatrove and name == shapes.CORPUS else ""
    cells = [ours.seconds, megabytes / ours.seconds, ours.peak_bytes / 1e9, lead, ours.seconds / tokens]
    harness.print_row(name, f"{megabytes:,.0f}", *cells, ours.seconds / outputs)


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--inputs", nargs="+", choices=shapes.NAMES, default=shapes.NAMES)
    parser.add_argument("--no-datatrove", action="store_true")
    options = parser.parse_args()

    harness.print_header(
        ["input", "MB", "s", "MB/s", "peak GB", "times datatrove's speed", "times the bare time", "with Parquet"]
    )
    for name, corpus, pretrained in shapes.inputs(options.corpus, options.large, options.inputs):
        measure(name, corpus, pretrained or BPE, not options.no_datatrove)


if __name__ == "__main__":
    main()
