"""From source files to checked token shards, as a whole process, beside datatrove and the bare libraries.

datatrove is slow, so it reads only the corpus and the large one. On that it is stopped after 13 times our time, and is
given batches of 1,000 documents: with its own 10,000, one task took 16 GB.
"""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from benchmarks import harness, shapes
from data_assets.graph import open_project
from data_assets.store.refs import Node

BPE = "openai-community/gpt2"
_PATIENCE = 13


def stopped_datatrove(corpus: Path, tokenizer: Path, seconds: float, tokens: int) -> str:
    """How it stands after `_PATIENCE` times these seconds, in which we made these tokens."""
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "benchmarks.peers", "datatrove_lean", corpus, tokenizer, out]
        process = subprocess.Popen(command, stderr=subprocess.DEVNULL, process_group=0)
        try:
            taken, status = harness.timed(lambda: process.wait(_PATIENCE * seconds))
            return f"failed with status {status}" if status else f"{taken / seconds:.1f}"
        except subprocess.TimeoutExpired:
            shares = [f"{path.stat().st_size / 2 / tokens:.0%}" for path in sorted(Path(out).glob("tokens/*.ds"))]
            return f"over {_PATIENCE}: its tasks had written {' and '.join(shares)} of the tokens"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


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
        if with_datatrove and name == shapes.LARGE:
            made = sum(store.current(node).counts["tokens"] for node in open_project(config).nodes(["shards"]))
            lead = stopped_datatrove(corpus, tokenizer, ours.seconds, made)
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
