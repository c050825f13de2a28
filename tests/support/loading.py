"""A small store for the loaders' tests, and what they should give, worked out without them."""

import random
import socket
import string
import sys

from tests.support.text import code, prose

KINDS = ("token_batches", "byte_batches", "patch_batches", "document_batches", "examples")
_SHAPES = {
    "token_batches": {"seq_len": 48},
    "byte_batches": {"seq_len": 160},
    "patch_batches": {"seq_len": 24, "max_bytes": 90},
    "document_batches": {"max_length": 70},
}


def digits(count, seed=0):
    """Text that shares no character with `prose`."""
    rng = random.Random(seed)
    return ["".join(rng.choices(string.digits, k=rng.randint(1, 900))) for _ in range(count)]


def fill(workspace):
    workspace.write("code/a.jsonl", code(40))
    workspace.write("prose/a.jsonl", [*prose(60), "x", "say </s> and <pad>\x00"])
    workspace.write("digits/a.jsonl", digits(30))
    return workspace.configure(
        sources={name: {"path": name} for name in ("code", "digits", "prose")}, tokenizers={"bpe": {"vocab_size": 400}}
    )


def torchrun():
    """The command that starts two processes on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = ["--master-addr", "127.0.0.1", "--master-port", str(free.getsockname()[1])]
    return [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", *address]


def texts(workspace, where="true"):
    return workspace.column(f"SELECT text FROM documents WHERE {where}")


def byte_tokens(text):
    return (1, *(byte + 4 for byte in text.encode()), 2)


def loader_of(store, kind, batch_size=4, **options):
    shape = {} if kind == "examples" else _SHAPES[kind] | {"batch_size": batch_size}
    return getattr(store, kind)(**shape | options)


def rows_of(batch):
    """A batch's samples, without padding, as values that compare and hash. A masked row is None."""
    if "sample_id" in batch:
        return [batch["sample_id"]]
    if "input_ids" in batch:
        return [
            tuple(ids[mask == 1].tolist()) or None
            for ids, mask in zip(batch["input_ids"], batch["attention_mask"], strict=True)
        ]
    real = batch["mask"].any(1) if "mask" in batch else (batch["targets"] != -100).any(1)
    columns = [map(tuple, batch[name].tolist()) for name in sorted(batch)]
    return [row if kept else None for row, kept in zip(zip(*columns, strict=True), real, strict=True)]


def samples_of(batches):
    return [row for batch in batches for row in rows_of(batch) if row]
