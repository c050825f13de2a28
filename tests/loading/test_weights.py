from collections import Counter
from itertools import islice

import numpy as np
import pytest

from data_assets.errors import UserError
from tests.support.loading import KINDS, digits, loader_of, samples_of, texts
from tests.support.text import prose

WEIGHTS = {"digits": 3, "prose": 1}


def holds_digits(tokens):
    return ((tokens >= ord("0") + 4) & (tokens <= ord("9") + 4)).any(1).numpy()


def worst_miss(hits, share):
    running = np.cumsum(np.concatenate(hits))
    return np.abs((running[10_000:] - running[:-10_000]) / 10_000 - share).max()


@pytest.mark.parametrize(("kind", "name"), [("byte_batches", "inputs"), ("patch_batches", "x")])
def test_weights_are_met_over_any_10_000_rows(store, kind, name):
    batches = islice(loader_of(store, kind, 500, weights=WEIGHTS, epochs=None), 30)
    assert worst_miss([holds_digits(batch[name]) for batch in batches], 0.75) < 0.01


def test_weights_are_met_though_sorting_by_length_sets_the_partitions_apart(workspace):
    workspace.write("digits.jsonl", [text[:9] for text in digits(20_000)])
    workspace.write("prose.jsonl", [f"{text:>20}" for text in prose(3_001, words=3)])
    workspace.configure(sources={name: {"path": f"{name}.jsonl"} for name in WEIGHTS}).build("byte_shards")
    batches = workspace.open().document_batches(500, as_bytes=True, weights={"digits": 1, "prose": 1}, epochs=3)
    assert worst_miss([holds_digits(batch["input_ids"]) for batch in list(batches)[:-1]], 0.5) < 0.01


@pytest.mark.parametrize("kind", KINDS)
def test_a_weighted_epoch_is_as_long_as_a_plain_one(store, kind):
    plain = samples_of(loader_of(store, kind, partitions=list(WEIGHTS)))
    assert len(samples_of(loader_of(store, kind, weights=WEIGHTS | {"code": 0}))) == len(plain)


def test_a_partition_is_used_up_before_any_of_it_returns_in_a_new_order(built, store):
    own = texts(built, "partition = 'digits'")
    served = [record["text"] for record in store.examples(weights=WEIGHTS, epochs=2) if record["text"].isdigit()]
    cycles = [served[start : start + len(own)] for start in range(0, 3 * len(own), len(own))]
    assert all(Counter(cycle) == Counter(own) for cycle in cycles)
    assert len(set(map(tuple, cycles))) == 3


@pytest.mark.parametrize("epochs", [1, 2])
@pytest.mark.parametrize("kind", KINDS)
def test_passes_with_set_epoch_go_on_through_each_partition_and_resume(store, kind, epochs):
    def make(epochs=epochs):
        return loader_of(store, kind, 50, weights=WEIGHTS, epochs=epochs)

    loader, passes = make(), []
    for epoch in range(3):
        loader.set_epoch(epoch)
        passes.append(samples_of(loader))
    assert [sample for samples in passes for sample in samples] == samples_of(make(3 * epochs))

    (resumed := make()).load_state_dict(loader.state_dict(batches_consumed=1))
    resumed.set_epoch(2)
    assert samples_of(resumed) == passes[2][1 if kind == "examples" else 50 :]
    assert samples_of(resumed) == passes[2]
    resumed.set_epoch(1)
    assert samples_of(resumed) == passes[1]


def test_a_partition_smaller_than_a_row_cycles_and_an_empty_split_is_named(workspace):
    for name, rows in {"tiny/train": ["7"], "big/train": prose(50), "big/valid": ["held out"]}.items():
        workspace.write(f"{name}.jsonl", rows)
    splits = {"train": "train*", "validation": "valid*"}
    workspace.configure(sources={"tiny": {"path": "tiny"}, "big": {"path": "big", "splits": splits}})
    workspace.build("byte_shards")
    store, weights = workspace.open(), {"tiny": 1, "big": 1}
    batch = next(iter(store.byte_batches(8, 10, weights=weights)))
    assert batch["targets"].tolist().count([ord("7") + 4, 2, *[-100] * 6]) == 5
    assert [record["text"] for record in store.examples(patches=False, split="validation")] == ["held out"]
    assert "held out" not in [record["text"] for record in store.examples(patches=False)]
    with pytest.raises(UserError, match="'tiny' has a weight but nothing to serve in split 'validation'"):
        store.byte_batches(weights=weights, split="validation")
    with pytest.raises(UserError, match="no documents in split 'val', only in train, validation"):
        store.byte_batches(split="val")
