"""A store with a mixture, and reading its rows back with `transformers` alone."""

from collections import Counter, defaultdict
from itertools import pairwise

from tests.support.loading import digits
from tests.support.text import code, prose

PHASES = [
    {"tokens": 20_011, "weights": {"web-*": 3, "code": 1}},
    {"tokens": 12_000, "weights": {"code": 1, "digits": 2, "web-b": 1}, "seq_len": 80},
]
SEQ_LEN = 32


def fill(workspace):
    rows = {"code": code(6), "digits": digits(8), "web-a": prose(30, seed=1), "web-b": prose(10, seed=2)}
    for name, own in rows.items():
        workspace.write(f"{name}/train.jsonl", own)
    workspace.write("web-a/validation.jsonl", prose(3, seed=3))
    sources = {name: {"path": name} for name in rows}
    return mix(workspace.configure(sources=sources, tokenizers={"bpe": {"vocab_size": 300}}, patches=False), PHASES)


def mix(workspace, phases, max_epochs=50):
    return workspace.configure(mixtures={"main": {"phases": phases, "max_epochs": max_epochs}})


def encoded(workspace):
    """Each partition's training documents, as ids that end in the end-of-text id."""
    tokenizer, documents = workspace.open().tokenizer(split_special_tokens=True), defaultdict(list)
    for row in workspace.sql("SELECT partition, text FROM kept WHERE split = 'train'"):
        documents[row["partition"]].append((*tokenizer(row["text"])["input_ids"], tokenizer.eos_token_id))
    return documents


def mixture_loader(workspace, batch_size=7, seq_len=SEQ_LEN, **options):
    return workspace.open().token_batches(seq_len, batch_size, mixture="main", partition_ids=True, **options)


def rows_in(loader, batches=None):
    """Each row's partition and inputs, without padding. No test text gives the pad id."""
    pad_id = 3
    return [
        (loader.partitions[index], tuple(inputs[inputs != pad_id].tolist()))
        for batch in (loader if batches is None else batches)
        for index, inputs in zip(batch["partition_ids"], batch["inputs"], strict=True)
        if index >= 0
    ]


def streams_of(rows):
    streams = defaultdict(list)
    for name, ids in rows:
        streams[name] += ids
    return streams


def assert_whole_epochs(rows, documents):
    """End to end, a partition's rows are its documents, each once before any comes again."""
    for name, stream in streams_of(rows).items():
        own = documents[name]
        ends = [0, *(index + 1 for index, token in enumerate(stream) if token == own[0][-1])]
        served, rest = [tuple(stream[a:b]) for a, b in pairwise(ends)], tuple(stream[ends[-1] :])
        for start in range(0, len(served), len(own)):
            assert not Counter(served[start : start + len(own)]) - Counter(own), name
        assert any(document[: len(rest)] == rest for document in own), name
