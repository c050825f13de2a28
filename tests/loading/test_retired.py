"""A partition that has left the config, or was withdrawn for a leak, is not served through an earlier build."""

import pytest

from data_assets.errors import UserError
from tests.support.text import prose

pytestmark = pytest.mark.filterwarnings("ignore::data_assets.loading.freshness.OutdatedWarning")
BLOCK = {"block": ["no_leakage"]}


@pytest.fixture
def leaking(workspace):
    """`a` trains on a text that `b` holds out."""
    for seed, name in enumerate("abc"):
        workspace.write(f"{name}/train.jsonl", prose(5, seed=seed))
    workspace.write("a/train-1.jsonl", ["Shared."])
    workspace.write("b/test.jsonl", ["Shared."])
    sources = {name: {"path": name} for name in "abc"}
    return workspace.configure(sources=sources, tokenizers={"bpe": {"vocab_size": 290}}, patches=False)


def retire_a(workspace, how, *assets):
    if how == "withdrawn":
        workspace.configure(checks=BLOCK)
    else:
        workspace.configure(sources={name: {"path": name} for name in "bc"})
    workspace.try_build(*assets)


@pytest.mark.parametrize("how", ["removed", "withdrawn"])
def test_a_refit_does_not_bring_it_back(leaking, how):
    leaking.build()
    leaking.configure(tokenizers={"bpe": {"vocab_size": 300}}).build("shards", partitions=["c"])
    assert leaking.open().token_batches(16).partitions == [*"abc"]
    retire_a(leaking, how, "selection")
    with pytest.raises(UserError, match=r"different versions of tokenizer/bpe.*build --select shards/bpe"):
        leaking.open().token_batches(16)


def test_a_refit_gives_what_came_after_a_withdrawal_and_nothing_from_before(leaking):
    leaking.build()
    retire_a(leaking, "withdrawn")
    (leaking.root / "a/train-1.jsonl").unlink()
    leaking.configure(tokenizers={"bpe": {"vocab_size": 300}}).build("shards", partitions=["a"])
    assert leaking.open().token_batches(16).partitions == [*"bc"]
    with pytest.raises(UserError, match="different versions"):
        leaking.open().token_batches(16, partitions=["a", "b"])


@pytest.mark.parametrize("how", ["removed", "withdrawn"])
def test_nor_does_the_last_version_of_a_mixture(leaking, how):
    mixtures = {name: {"phases": [{"tokens": 64, "weights": {name: 1}}]} for name in "ac"}
    leaking.configure(mixtures=mixtures).build()
    sources = leaking.config["sources"]
    retire_a(leaking, how)
    with pytest.raises(UserError, match=r"partition 'a'.*build --select mixture/a"):
        leaking.open().token_batches(16, mixture="a")
    assert leaking.open().token_batches(16, mixture="c").partitions == ["c"]
    (leaking.root / "a/train-1.jsonl").unlink()
    leaking.configure(sources=sources).build()
    assert leaking.open().token_batches(16, mixture="a").partitions == ["a"]
