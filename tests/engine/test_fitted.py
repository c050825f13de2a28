"""Token ids shift only when the user asks."""

import pytest

from data_assets.errors import UserError
from data_assets.loading.freshness import OutdatedWarning
from data_assets.store.refs import Node
from tests.support.workspace import work_done


@pytest.fixture
def moved_on(small):
    """Built, and then given text that any refit would learn from."""
    small.build("shards", "entropy_model")
    small.write("code/b.jsonl", ["zebra quagga " * 300])
    return small


def version(workspace):
    return workspace.store.current(Node("tokenizer/bpe")).data_version


def test_earlier_settings_come_back_though_others_were_retrained(moved_on):
    first = version(moved_on)
    moved_on.configure(tokenizers={"bpe": {"vocab_size": 300}}).build("tokenizer")
    moved_on.build("tokenizer", retrain=True)
    moved_on.configure(tokenizers={"bpe": {"vocab_size": 400}}).build("tokenizer")
    assert version(moved_on) == first


def test_a_lost_ref_does_not_undo_a_retraining(moved_on):
    first = version(moved_on)
    moved_on.build("tokenizer", retrain=True)
    second = version(moved_on)
    (moved_on.store.refs.folder / "tokenizer/bpe.json").unlink()
    moved_on.build("tokenizer")
    assert version(moved_on) == second != first


def test_a_retraining_that_failed_is_not_made_up_for_unasked(moved_on):
    first, bad = version(moved_on), moved_on.write("prose/bad.jsonl.gz", b"not gzip")
    assert moved_on.try_build("tokenizer", retrain=True)["tokenizer/bpe"].blocked_by
    bad.unlink()
    moved_on.build("shards")
    assert version(moved_on) == first


def test_spelling_out_what_holds_anyway_refits_nothing(moved_on):
    moved_on.configure(tokenizers={"bpe": {"vocab_size": 400, "eos_token": "</s>"}}, entropy={"sample_mb": 64})
    assert not work_done(moved_on.build("tokenizer", "entropy_model"))


def test_readers_stay_on_the_old_ids_until_a_refit_has_reached_every_partition(small):
    small.build("shards")
    loader = small.open().token_batches(64, 2)
    state, first = loader.state_dict(), next(iter(loader))["inputs"]
    small.configure(tokenizers={"bpe": {"vocab_size": 300}}).build("shards", partitions=["code"])
    with pytest.warns(OutdatedWarning):
        loader, tokenizer = small.open().token_batches(64, 2), small.open().tokenizer()
    loader.load_state_dict(state)
    assert (next(iter(loader))["inputs"] == first).all()
    assert (len(tokenizer), len(small.open().tokenizer(partitions="code"))) == (400, 300)
    small.build("shards")
    loader = small.open().token_batches(64, 2)
    assert len(loader.tokenizer()) == len(small.open().tokenizer()) == 300
    with pytest.warns(OutdatedWarning, match="tokenizer of that time"):
        loader.load_state_dict(state)
    assert len(loader.tokenizer()) == 400


@pytest.mark.filterwarnings("ignore::data_assets.loading.freshness.OutdatedWarning")
def test_structure_of_an_earlier_tokenizer_is_not_served(small):
    small.configure(tokenizers={"bpe": {"vocab_size": 400, "structure": True}}).build("structure")
    small.configure(tokenizers={"bpe": {"vocab_size": 300, "structure": True}}).build("shards")
    with pytest.raises(UserError, match="earlier version of the tokenizer"):
        small.open().document_batches()


def test_a_folder_that_has_gone_is_not_sought_on_the_hub(small):
    small.build("tokenizer")
    small.open().tokenizer().save_pretrained(small.root / "models/mine")
    small.configure(tokenizers={"mine": {"pretrained": "models/mine"}}).build("tokenizer")
    (small.root / "models").rename(small.root / "elsewhere")
    assert "is not a folder" in small.states()["tokenizer/mine"].reason


def test_status_outlives_a_partition_that_was_trained_on(small):
    small.configure(tokenizers={"bpe": {"vocab_size": 400, "train_on": ["code"]}}).build("shards")
    small.configure(sources={"prose": {"path": "prose"}}).build("shards")
    assert "though code changed" in small.run("status").stdout
