from collections import Counter

import pytest
import tokenizers
import torch
from transformers import PreTrainedTokenizerFast

from data_assets import open_store
from data_assets.errors import UserError
from data_assets.loading import documents
from data_assets.store import tables
from data_assets.store.refs import Node
from tests.support.loading import byte_tokens, loader_of, samples_of, texts


def unpacked(batches, pad_id):
    """The documents in consecutive rows, checking on the way that targets and positions belong to them."""
    found, ended = [], True
    for batch in batches:
        for row in zip(*(batch[name].tolist() for name in ("inputs", "targets", "position_ids")), strict=True):
            for column, (token, target, position) in enumerate(zip(*row, strict=True)):
                if token == pad_id or (ended and target == -100):
                    assert target == -100
                    continue
                if ended:
                    found.append([token])
                assert token == found[-1][-1]
                assert position == min(column, len(found[-1]) - 1)
                if not (ended := target == -100):
                    found[-1].append(target)
    return Counter(map(tuple, found))


@pytest.mark.parametrize(("seq_len", "batch_size"), [(1, 500), (7, 3), (256, 4), (100_000, 1)])
def test_an_epoch_holds_every_document_whole_and_once(built, store, encode, seq_len, batch_size):
    for loader, tokens, pad_id in [(store.token_batches, encode, 3), (store.byte_batches, byte_tokens, 0)]:
        batches = list(loader(seq_len, batch_size))
        assert unpacked(batches, pad_id) == Counter(map(tokens, texts(built)))
        assert {(t.shape, t.dtype) for b in batches for t in b.values()} == {((batch_size, seq_len), torch.int64)}


def test_the_first_rows_draw_on_every_partition(built, store):
    start = bytes(token - 4 for token in next(iter(store.byte_batches(12_000, 1)))["inputs"][0].tolist() if token > 3)
    for partition in ("code", "digits", "prose"):
        assert any(text.encode() in start for text in texts(built, f"partition = '{partition}' AND bytes > 30"))


def test_more_files_than_may_be_mapped_are_read_all_the_same(store, monkeypatch):
    expected = samples_of(loader_of(store, "token_batches"))
    monkeypatch.setattr(documents, "MOST_MAPPED", 1)
    loader = loader_of(store, "token_batches")
    assert samples_of(loader) == expected
    assert len(loader._samples.tokens.column._mapped) == 1


WORDS = {"?": 0, "a": 1, "b": 2, "c": 3, "<end>": 70_000}


@pytest.mark.parametrize(
    ("closes", "roles", "expected"),
    [
        (False, {}, [(1, 2, 3, 1), (2, 2)]),
        (False, {"eos_token": "<end>"}, [(1, 2, 3, 1, 70_000), (2, 2, 70_000)]),
        (True, {"eos_token": "<end>"}, [(1, 2, 3, 1, 70_000), (2, 2, 70_000)]),
        (False, {"eos_token": "b"}, [(1, 2, 3, 1, 2), (2, 2)]),
    ],
    ids=["no eos", "eos added", "eos kept single", "some end in eos"],
)
def test_a_document_ends_in_one_end_of_text_id_if_there_is_one(workspace, closes, roles, expected):
    fillers = {f"w{index}": index for index in range(4, 70_000)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(WORDS | fillers, "?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    if closes:
        tokenizer.post_processor = tokenizers.processors.TemplateProcessing("$A <end>", None, [("<end>", 70_000)])
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, **roles).save_pretrained(workspace.root / "words")
    workspace.write("a.jsonl", ["a b c a", "b b"])
    workspace.configure(sources={"a": {"path": "a.jsonl"}}, tokenizers={"own": {"pretrained": "./words"}})
    workspace.build("shards")
    store = workspace.open()
    assert unpacked(store.token_batches(16, 2), None) == Counter(expected)
    assert sorted(samples_of(store.document_batches(4))) == expected


def test_a_file_that_is_missing_or_garbled_is_named_and_never_read_past(small):
    small.build("byte_shards")
    (part,) = small.store.current(Node("byte_shards", "code")).parts
    path = small.store.objects.path(part.files["byte_shards"])
    loader, intact = small.open().byte_batches(64, 2), path.read_bytes()
    offsets = tables.ragged(tables.map_arrow(path)["text"])[1].copy()
    with path.open("r+b") as stream:
        stream.seek(intact.index(offsets.tobytes()))
        stream.write((offsets + 2**30).tobytes())
    with pytest.raises(UserError, match=f"{path.name} is damaged"):
        list(loader)
    path.unlink()
    with pytest.raises(UserError, match=f"{path.name}.* is missing"):
        open_store(small.root / "store").byte_batches()
