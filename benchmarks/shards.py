"""From source files to checked token shards, as a whole process, beside datatrove and the bare libraries.

datatrove is slow, so it reads only the corpus itself unless `--datatrove all` is given.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks import harness, shapes
from data_assets.pipeline.project import Project
from data_assets.store.refs import Node

BPE, WORDPIECE, UNIGRAM = "openai-community/gpt2", "google-bert/bert-base-uncased", "google-t5/t5-small"
SHAPES = {
    "1 MB": (shapes.one_megabyte, BPE),
    "2 million documents of 100 bytes": (shapes.tiny_documents, BPE),
    "4 documents of 50 MB": (shapes.huge_documents, BPE),
    "Chinese and Japanese": (shapes.chinese_and_japanese, BPE),
    "200 partitions": (shapes.many_partitions, BPE),
    "WordPiece": (shapes.slice_of(40), WORDPIECE),
    "Unigram": (shapes.slice_of(40), UNIGRAM),
}


def measure(name: str, corpus: Path, pretrained: str, with_datatrove: bool) -> None:
    with harness.project(
        sources=harness.corpus_sources(corpus), tokenizers={"t": {"pretrained": pretrained}}
    ) as config:
        harness.data_assets(config, "build", "--select", "tokenizer")
        store = Project(config).store
        tokenizer = store.objects.path(store.current(Node("tokenizer/t")).parts[0].files["tokenizer"])

        def peer(way: str) -> float:
            with tempfile.TemporaryDirectory() as out:
                return harness.run(sys.executable, "-m", "benchmarks.peers", way, corpus, tokenizer, out).seconds

        tokens, outputs = peer("tokens"), peer("outputs")
        ours = harness.data_assets(config, "build", "--select", "shards")
        megabytes = harness.text_bytes(config) / 1e6
        lead = f"{peer('datatrove') / ours.seconds:.1f}" if with_datatrove else ""
    cells = [ours.seconds, megabytes / ours.seconds, ours.peak_bytes / 1e9, lead, ours.seconds / tokens]
    harness.print_row(name, f"{megabytes:,.0f}", *cells, ours.seconds / outputs)


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--large", type=Path, help="ten times the corpus, from benchmarks.scale_corpus")
    parser.add_argument("--datatrove", choices=["none", "corpus", "all"], default="corpus")
    parser.add_argument("--shapes", nargs="*", default=list(SHAPES), choices=list(SHAPES))
    options = parser.parse_args()

    harness.print_header(
        ["input", "MB", "s", "MB/s", "peak GB", "times datatrove's speed", "times the bare time", "with Parquet"]
    )
    measure("corpus", options.corpus, BPE, options.datatrove != "none")
    if options.large:
        measure("ten times the corpus", options.large.absolute(), BPE, options.datatrove == "all")
    with tempfile.TemporaryDirectory() as folder:
        for name in options.shapes:
            write, pretrained = SHAPES[name]
            write(options.corpus, shaped := Path(folder, "shaped"))
            measure(name, shaped, pretrained, options.datatrove == "all")
            shutil.rmtree(shaped)


if __name__ == "__main__":
    main()
