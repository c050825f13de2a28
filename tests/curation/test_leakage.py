"""`no_leakage` between partitions."""

import pytest

from data_assets.store.refs import Node
from tests.curation.test_across_partitions import failed, sources

BLOCK = {"block": ["no_leakage"]}


@pytest.fixture
def corpus(workspace):
    workspace.write("a/train.jsonl", ["Of a."])
    workspace.write("b/train.jsonl", ["Of b."])
    workspace.write("b/test.jsonl", ["Shared.", "Held out."])
    workspace.write("c/0.jsonl", ["Of c."])
    return workspace.configure(sources=sources(*"abc"), tokenizers={}, patches=False)


def warned(workspace):
    return workspace.column("SELECT partition FROM checks WHERE name = 'no_leakage' AND NOT passed ORDER BY ALL")


def splits_of_shared(workspace):
    return workspace.column("SELECT split FROM kept WHERE text = 'Shared.' ORDER BY ALL")


def test_both_sides_warn_whatever_the_order_and_name_both_documents(corpus):
    corpus.build()
    corpus.write("a/train-1.jsonl", ["Shared."])
    verdict = corpus.build()["selection[b]"].state.manifest.verdicts[-1]
    assert warned(corpus) == ["a", "b"]
    ids = corpus.column("SELECT id FROM kept WHERE text = 'Shared.' ORDER BY split")
    assert verdict.examples == [f"b | {ids[0]} | test | a | {ids[1]}"]
    assert [" | ".join(row.values()) for row in corpus.sql(verdict.sql)] == verdict.examples
    assert {state.condition for state in corpus.states().values()} == {"fresh"}
    assert corpus.configure(store="other").build()["selection[b]"].state.manifest.verdicts[-1] == verdict


@pytest.mark.parametrize("mend", ["remove the file", "remove the source", "dedup", "tolerate"])
@pytest.mark.slow
def test_the_warning_goes_from_both_sides(corpus, mend):
    copy = corpus.write("a/train-1.jsonl", ["Shared."])
    corpus.build()
    if mend == "remove the file":
        copy.unlink()
        corpus.build(partitions=["a"])
    elif mend == "remove the source":
        corpus.configure(sources=sources(*"bc"))
    elif mend == "dedup":
        corpus.configure(selection={"dedup": "exact", "dedup_scope": "all"})
    else:
        corpus.configure(checks={"max_leak_rate": 0.5})
    assert corpus.states()["selection[b]"].condition == "outdated"
    corpus.build()
    assert warned(corpus) == []


def test_a_change_to_one_partition_republishes_no_other(corpus):
    corpus.write("a/train-1.jsonl", ["Shared."])
    corpus.configure(tokenizers={"bpe": {"vocab_size": 300}}).build()
    before = corpus.store.refs.all()
    corpus.write("c/1.jsonl", ["More."])
    assert all(name.endswith("[c]") for name, outcome in corpus.build().items() if outcome.cost)
    assert {node.partition for node, ref in corpus.store.refs.all().items() if ref != before[node]} == {"c"}


def test_a_first_build_that_blocks_serves_neither_side(corpus):
    corpus.write("a/train-1.jsonl", ["Shared."])
    assert failed(corpus.configure(checks=BLOCK).try_build()) == ["selection[a]", "selection[b]"]
    assert corpus.column("SELECT partition FROM kept") == ["c"]


@pytest.mark.parametrize("partitions", [[], ["b"]])
def test_a_new_held_out_text_that_is_trained_on_is_not_served(corpus, partitions):
    corpus.configure(checks=BLOCK).build()
    corpus.write("b/test.jsonl", ["Shared.", "Of a."])
    assert "selection[b]" in failed(corpus.try_build(partitions=partitions))
    assert corpus.column("SELECT partition FROM kept WHERE text = 'Of a.'") == ["a"]


def test_the_old_version_of_a_failing_partition_counts(corpus):
    corpus.configure(checks=BLOCK | {"custom": {"mine": {"sql": "SELECT id FROM kept WHERE text = 'Bad.'"}}}).build()
    corpus.write("b/test.jsonl", ["Bad."])
    corpus.write("a/train-1.jsonl", ["Shared."])
    assert failed(corpus.try_build()) == ["selection[a]", "selection[b]"]
    assert splits_of_shared(corpus) == ["test"]


@pytest.mark.parametrize(("key", "left"), [("a", ["test"]), ("b", [])])
@pytest.mark.slow
def test_blocking_withdraws_a_leak_that_was_served_with_a_warning(corpus, key, left):
    copy = corpus.write(f"{key}/more-train.jsonl", ["Shared."])
    corpus.configure(tokenizers={"bpe": {"vocab_size": 300}}).build()
    assert splits_of_shared(corpus) == ["test", "train"]
    corpus.configure(checks=BLOCK).try_build()
    assert splits_of_shared(corpus) == left
    assert not corpus.store.current(Node("shards/bpe", key))
    copy.unlink()
    corpus.build()
    assert corpus.store.current(Node("shards/bpe", key))
