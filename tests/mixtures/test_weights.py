import random
from collections import Counter
from itertools import islice

import pytest

from data_assets.errors import UserError
from data_assets.loading.freshness import OutdatedWarning
from data_assets.mixtures.schedule import Schedule
from tests.support.mixing import assert_whole_epochs, rows_in
from tests.support.text import prose


@pytest.mark.parametrize("seed", range(5))
def test_the_schedule_keeps_every_share_however_small_and_far_on(seed):
    rng = random.Random(seed)
    shares = {f"p{n}": rng.randrange(1, 10 ** rng.randint(1, 15)) for n in range(rng.randint(1, 64))}
    schedule, first, total = Schedule(shares), rng.randrange(10**12), sum(shares.values())
    before, after = schedule.taken(first), schedule.taken(first + 200)
    assert sum(before.values()) == first
    assert all(abs(before[name] * total - first * share) <= 3 * total for name, share in shares.items())
    runs = list(schedule.runs(first, range(200)))
    assert sorted(place for *_, places in runs for place in places) == list(range(200))
    assert all((turn, turn + len(places)) == (before[name], after[name]) for name, turn, places in runs)


def test_a_globs_weight_is_shared_by_tokens_and_a_name_overrides_it(mixed, documents):
    def shares(weights):
        loader = mixed.open().token_batches(8, 4000, weights=weights, partition_ids=True, epochs=None)
        counts = Counter(next(iter(loader))["partition_ids"].tolist())
        return {loader.partitions[index]: count / 4000 for index, count in counts.items()}

    a, b = (sum(map(len, documents[name])) for name in ("web-a", "web-b"))
    expected = {"code": 0.2, "web-a": 0.8 * a / (a + b), "web-b": 0.8 * b / (a + b)}
    assert shares({"web-*": 4, "code": 1}) == pytest.approx(expected, abs=0.001)
    assert shares({"web-*": 4, "web-a": 0, "code": 1}) == pytest.approx({"code": 0.2, "web-b": 0.8}, abs=0.001)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": {"wiki-*": 1}}, "no partition takes its weight from 'wiki-\\*'"),
        ({"weights": {"web-*": 1, "web-aa": 0}}, "there is no partition 'web-aa'"),
        ({"weights": {"web-*": 1, "*-a": 1}}, "'web-a' matches both"),
        ({"partition_ids": True}, "without weights a row holds documents of several partitions"),
    ],
)
def test_what_is_ambiguous_is_refused(mixed, options, message):
    with pytest.raises(UserError, match=message):
        mixed.open().token_batches(**options)


def test_a_state_with_a_glob_resumes_after_it_has_come_to_match_more(editable):
    def make():
        return editable.open().token_batches(32, 4, weights={"web-*": 1}, partition_ids=True)

    whole, loader = rows_in(make()), make()
    head = rows_in(loader, islice(loader, 9))
    editable.write("web-0/train.jsonl", prose(5, seed=5))
    editable.configure(sources=editable.config["sources"] | {"web-0": {"path": "web-0"}}).build()
    resumed = make()
    assert resumed.partitions == ["web-0", "web-a", "web-b"]
    with pytest.warns(OutdatedWarning):
        resumed.load_state_dict(loader.state_dict())
    assert head + rows_in(resumed) == whole


def test_partition_ids_name_where_each_row_is_from(mixed, documents):
    loader = mixed.open().token_batches(16, 8, weights={"*": 1}, partition_ids=True)
    assert_whole_epochs(rows_in(loader, islice(loader, 20)), documents)
    for weights in (None, {"digits": 1, "web-*": 1}):
        loader = mixed.open().document_batches(5, max_length=10**5, weights=weights, partition_ids=True)
        for batch in loader:
            for index, ids, mask in zip(
                batch["partition_ids"], batch["input_ids"], batch["attention_mask"], strict=True
            ):
                assert (
                    tuple(ids[mask == 1].tolist()) in documents[loader.partitions[index]] if mask.any() else index == -1
                )
