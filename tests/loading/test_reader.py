import subprocess
import sys
import warnings

import pytest

from data_assets.errors import UserError
from data_assets.loading.freshness import OutdatedWarning
from tests.support.loading import loader_of, samples_of
from tests.support.text import prose


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"partitions": ["cod"]}, "did you mean 'code'"),
        ({"partitions": []}, "partitions is empty"),
        ({"tokenizer": "bp"}, "did you mean 'bpe'"),
        ({"weights": {"code": -1}}, "weight of 'code'"),
        ({"weights": {"code": 0}}, "above 0"),
        ({"weights": {"code": 1}, "partitions": ["code", "prose"]}, "'prose' is in only one"),
        ({"seq_len": 1.5}, "seq_len"),
        ({"batch_size": 0}, "batch_size"),
        ({"epochs": 0}, "epochs"),
        ({"rank": 2, "world_size": 2}, "rank must be below"),
        ({"world_size": 2}, "give rank="),
    ],
)
def test_a_bad_argument_is_named(store, options, message):
    with pytest.raises(UserError, match=message):
        store.token_batches(**options)


def test_ranks_under_torchrun_differ_before_the_process_group_exists(store, monkeypatch):
    expected = samples_of(loader_of(store, "byte_batches", rank=1, world_size=2))
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert samples_of(loader_of(store, "byte_batches")) == expected


def test_only_a_finite_loader_of_known_length_has_one(store):
    for loader in (store.byte_batches(epochs=None), store.patch_batches()):
        with pytest.raises(TypeError, match="no len"):
            len(loader)


def test_outdated_data_is_served_with_one_warning_at_the_callers_line(small):
    small.build("byte_shards")
    with warnings.catch_warnings(action="error", category=OutdatedWarning):
        expected = samples_of(loader_of(small.open(), "byte_batches"))
    small.write("prose/a.jsonl", prose(5, seed=1))
    small.build("selection")
    with pytest.warns(OutdatedWarning) as caught:
        assert samples_of(small.open().byte_batches(160)) == expected
    assert [warning.filename for warning in caught] == [__file__]
    with pytest.raises(UserError, match="--select patches"):
        small.open().patch_batches()


def test_the_tokenizer_is_that_of_the_shards_even_after_retraining(small):
    small.build("shards")
    vocabulary = small.open().tokenizer().get_vocab()
    small.configure(tokenizers={"bpe": {"vocab_size": 300}}).build("tokenizer")
    with pytest.warns(OutdatedWarning):
        assert small.open().tokenizer().get_vocab() == vocabulary
    small.build("shards")
    assert len(small.open().tokenizer()) == 300


def test_one_of_several_tokenizers_must_be_named_unless_it_is_bpe(small):
    small.configure(tokenizers={"a": {"vocab_size": 290}, "b": {"vocab_size": 300}}).build("tokenizer")
    assert len(small.open().tokenizer("b")) == 300
    with pytest.raises(UserError, match="several tokenizers"):
        small.open().tokenizer()


def test_the_patcher_gives_the_stored_patches(store):
    record = next(iter(store.examples()))
    assert store.patcher()(record["text"]) == record["patch_lengths"].tolist()


def test_opening_a_store_imports_nothing_heavy(built):
    script = "import sys, data_assets; data_assets.open_store(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script, built.file], capture_output=True, text=True, check=True)
    assert not {"torch", "numba", "transformers", "datasets", "dagster"} & set(modules.stdout.split())


def test_a_misspelt_argument_is_named_with_its_method(store):
    with pytest.raises(TypeError, match=r"token_batches\(\) has no argument 'seq_length'; did you mean 'seq_len'"):
        store.token_batches(seq_length=8)
    with pytest.raises(UserError, match="takes a name from the config"):
        store.token_batches(tokenizer=object())
