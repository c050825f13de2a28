"""Tokenizer training, WordPiece and Unigram encoding, and code structure, each beside a peer or a floor.

    python -m benchmarks.tokens CORPUS [--large CORPUS10] [--only training|encoding|structure]

With --large, a tokenizer is also trained on a 1 GB sample of that corpus, which takes some minutes more.
"""

import json
import os
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

import pyarrow as pa
import tokenizers
import tree_sitter
from tokenizers import models, pre_tokenizers, trainers

from benchmarks import harness
from benchmarks.harness import data_assets, print_header, print_row, timed
from data_assets.config.tokenizers import Tokenizer
from data_assets.machine import usable_cores
from data_assets.tokenization.encoding import Encoder, text_slices
from data_assets.tokenization.pretrained import import_tokenizer
from data_assets.tokenization.structure.grammar import load_grammar
from data_assets.tokenization.structure.languages import parser_named
from data_assets.tokenization.training import train_tokenizer

ENCODERS = {"WordPiece": "google-bert/bert-base-uncased", "Unigram": "FacebookAI/xlm-roberta-base"}


def every(step: int, corpus: Path) -> list[str]:
    return [row["text"] for file in harness.corpus_files(corpus) for row in list(harness.read_records(file))[::step]]


def megabytes(texts: list[str]) -> float:
    return sum(len(text.encode()) for text in texts) / 1e6


def training(corpus: Path) -> None:
    # The peer takes quadratic time in a word's length: one word of 400,000 letters would be most of its figure.
    texts = [text for text in every(10, corpus) if max(map(len, text.split()), default=0) < 20_000]
    settings = Tokenizer()
    peer = tokenizers.Tokenizer(models.BPE())
    peer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(
        **settings.model_dump(include={"vocab_size", "min_frequency"}),
        special_tokens=list(settings.special_tokens),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    theirs, _ = timed(lambda: peer.train_from_iterator(texts, trainer))
    with tempfile.TemporaryDirectory() as folder:
        train_tokenizer([pa.array(texts[:1])], settings, Path(folder))  # Compiles the kernels.
        ours, _ = timed(lambda: train_tokenizer([pa.array(texts)], settings, Path(folder)))
        same = json.loads(Path(folder, "tokenizer.json").read_bytes())["model"] == json.loads(peer.to_str())["model"]
    size = megabytes(texts)
    print_header(["BPE training", "MB", "MB/s", "`tokenizers` MB/s", "Ratio", "Same ids and merges"])
    print_row(f"{settings.vocab_size:,} ids", size, size / ours, size / theirs, theirs / ours, same)


def large_sample(corpus: Path) -> None:
    with harness.project(sources=harness.corpus_sources(corpus), tokenizers={"bpe": {"sample_mb": 1000}}) as config:
        data_assets(config, "build", "--select", "selection")
        run = data_assets(config, "build", "--select", "tokenizer")
    print_header(["`build --select tokenizer`", "Seconds", "Peak GB, all processes"])
    print_row("1 GB sample", run.seconds, run.peak_bytes / 1e9)


@mock.patch.dict(os.environ, TOKENIZERS_PARALLELISM="false")  # A build gives each core a process.
def encoding(corpus: Path) -> None:
    texts = every(25, corpus)
    column, size = pa.array(texts), megabytes(texts)
    print_header(["Encoding, one core, from cold", "MB", "MB/s", "Bare `tokenizers` MB/s", "Ratio", "Same ids"])
    for kind, name in ENCODERS.items():
        with tempfile.TemporaryDirectory() as folder:
            import_tokenizer(name, None, Path(folder))
            encoder, bare = Encoder(Path(folder)), Encoder(Path(folder)).reference
        ours, slices = timed(partial(list, (encoder.encode(part.to_pylist())[0] for part in text_slices(column))))
        theirs, rows = timed(lambda bare=bare: [row.ids for row in bare.encode_batch_fast(texts)])
        same = [token for ids in slices for token in ids.tolist()] == [token for row in rows for token in row]
        print_row(kind, size, size / ours, size / theirs, theirs / ours, same)


def structure(corpus: Path) -> None:
    """The first file of each language, an eighth of it for the floor."""
    files = {path.name: harness.corpus_files(path)[0] for path in corpus.iterdir() if parser_named(path.name)}
    sources = {name: {"path": str(file), "language": name} for name, file in files.items()}
    with harness.project(sources=sources, tokenizers={"bpe": {"structure": True, "sample_mb": 32}}) as config:
        data_assets(config, "build", "--select", "shards")
        seconds = data_assets(config, "build", "--select", "structure").seconds
        tokens = int(
            json.loads(data_assets(config, "sql", "--json", "SELECT sum(length) n FROM shard_stats").output)[0]["n"]
        )
        size = harness.text_bytes(config) / 1e6
    parsing = 0.0
    for name, file in files.items():
        texts = [row["text"].encode() for row in harness.read_records(file)]
        parser = tree_sitter.Parser(load_grammar(parser_named(name)).language)
        taken, _ = timed(partial(all, map(parser.parse, texts[::8])))
        parsing += taken * sum(map(len, texts)) / sum(map(len, texts[::8])) / usable_cores()
    print_header(["`build --select structure`", "MB", "Tokens/s", "Bare parsing on all cores, tokens/s"])
    print_row(", ".join(sorted(files)), size, f"{tokens / seconds:,.0f}", f"{tokens / parsing:,.0f}")


def main() -> None:
    parts = {part.__name__: part for part in (training, encoding, structure)}
    parser = harness.parser(__doc__)
    parser.add_argument("--only", choices=[*parts, "large"], action="append")
    arguments = parser.parse_args()
    for name in arguments.only or parts:
        if name in parts:
            parts[name](arguments.corpus)
    if arguments.large:
        large_sample(arguments.large)


if __name__ == "__main__":
    main()
