"""Tokenizer training, encoding, and code structure, each beside a peer or a floor.

    python -m benchmarks.tokens CORPUS [--large CORPUS10] [--only training|encoding|structure] [--sentencepiece NAME]

With --large, a tokenizer is also trained on a 1 GB sample of that corpus, which takes some minutes more.
"""

import json
import re
import sys
import tempfile
from functools import partial
from pathlib import Path

import pyarrow as pa
import tokenizers
import tree_sitter
from tokenizers import models, normalizers, pre_tokenizers, processors, trainers

from benchmarks import harness
from benchmarks.harness import data_assets, print_header, print_row, timed
from data_assets.config.tokenizers import Tokenizer
from data_assets.machine import usable_cores
from data_assets.tokenization.encoding import Encoder
from data_assets.tokenization.pretrained import import_tokenizer
from data_assets.tokenization.structure.grammar import load_grammar
from data_assets.tokenization.structure.languages import parser_named
from data_assets.tokenization.training import train_tokenizer

ENCODERS = {
    "GPT-2": "openai-community/gpt2",
    "BERT": "google-bert/bert-base-uncased",
    "Multilingual BERT": "google-bert/bert-base-multilingual-cased",
    "T5": "google-t5/t5-small",
    "XLM-RoBERTa": "FacebookAI/xlm-roberta-base",
}
_CJK = re.compile("[\u3040-\u9fff]")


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


def sentencepiece_bpe(texts: list[str], folder: Path) -> None:
    """A tokenizer of the form and size of Llama 2's, whose own is gated."""
    tokenizer = tokenizers.Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    words = tokenizers.Regex(r"▁?\p{L}+|\p{N}|▁?[^▁\s\p{L}\p{N}]+|▁+(?=▁)|\s")
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.pre_tokenizer = pre_tokenizers.Split(words, "isolated")
    reserved = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    options = {"vocab_size": 32_000, "limit_alphabet": 3000, "max_token_length": 16, "show_progress": False}
    tokenizer.train_from_iterator(
        [text[:10_000] for text in texts], trainers.BpeTrainer(special_tokens=reserved, **options)
    )
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    spec = json.loads(tokenizer.to_str())
    spec |= {"pre_tokenizer": None, "added_tokens": spec["added_tokens"][:3]}
    (folder / "tokenizer.json").write_text(json.dumps(spec))
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "PreTrainedTokenizerFast"}))


def kinds_of_text(corpus: Path) -> dict[str, list[str]]:
    """No line is repeated that the corpus does not repeat, since that would favour a cache."""
    prose, others = every(3, corpus / "prose"), every(1, corpus / "multilingual")
    code = [text for path in sorted(corpus.iterdir()) if parser_named(path.name) for text in every(25, path)]
    chinese = ("".join(filter(_CJK.search, text.splitlines(keepends=True))) for text in others)
    return {"code": code, "prose": prose, "Chinese and Japanese": list(filter(None, chinese))}


def encoding(corpus: Path, sentencepiece: str | None = None) -> None:
    texts = kinds_of_text(corpus)
    header = ["Encoding, empty cache", "Text", "MB", "MB/s", "Times GPT-2's time", "Times `tokenizers` 1.0's time"]
    print_header([*header, "Seconds to start", "1.0's", "Same ids"])
    gpt2: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as scratch:
        for kind, name in (ENCODERS | {"SentencePiece BPE": sentencepiece}).items():
            (folder := Path(scratch, kind)).mkdir()
            if name:
                import_tokenizer(name, None, folder)
            else:
                sentencepiece_bpe([text for each in texts.values() for text in each[::3]], folder)
            encoder = Encoder(folder)  # Compiles the kernels.
            for label, documents in texts.items():
                (file := Path(scratch, "texts.json")).write_text(json.dumps(documents))
                (start, ours), (their_start, theirs) = (encoding_times(way, folder, file) for way in ("ours", "1.0"))
                sample = documents[::20]
                expected = [token for row in encoder.reference.encode_batch_fast(sample) for token in row.ids]
                size, same = megabytes(documents), encoder.encode(sample)[0].tolist() == expected
                ratios = ours / gpt2.setdefault(label, ours), ours / theirs
                print_row(kind, label, size, size / ours, *ratios, start, their_start, same)
        print_header(["Source to shards, whole process", "MB", "Seconds", "Times GPT-2's time"])
        for kind in ("GPT-2", "SentencePiece BPE"):
            chosen = {"t": {"pretrained": str(Path(scratch, kind))}}
            with harness.project(sources=harness.corpus_sources(corpus), tokenizers=chosen) as config:
                data_assets(config, "build", "--select", "tokenizer")
                seconds = data_assets(config, "build", "--select", "shards").seconds
                print_row(kind, harness.text_bytes(config) / 1e6, seconds, seconds / gpt2.setdefault("build", seconds))


def encoding_times(way: str, folder: Path, texts: Path) -> list[float]:
    return json.loads(harness.run(sys.executable, "-m", "benchmarks.tokens_encoder", way, folder, texts).output)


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
    parser.add_argument(
        "--sentencepiece", help="a Llama 2 or Mistral tokenizer, by folder or Hub id; else one is trained"
    )
    arguments = parser.parse_args()
    parts["encoding"] = partial(encoding, sentencepiece=arguments.sentencepiece)
    for name in arguments.only or parts:
        if name in parts:
            parts[name](arguments.corpus)
    if arguments.large:
        large_sample(arguments.large)


if __name__ == "__main__":
    main()
