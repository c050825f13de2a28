import json
import pickle
from itertools import islice

import pytest
import torch
from torch.utils.data import DataLoader

from data_assets import open_store
from data_assets.errors import UserError
from data_assets.loading.freshness import OutdatedWarning
from tests.support.mixing import PHASES, SEQ_LEN, assert_whole_epochs, encoded, mix, mixture_loader, rows_in, streams_of
from tests.support.text import prose

FIRST, SECOND = PHASES
FIRST_ROWS = 626


def stopped_after(workspace, rows):
    """Those rows, and the state after them."""
    loader = mixture_loader(workspace, rows)
    return rows_in(loader, islice(loader, 1)), json.loads(json.dumps(loader.state_dict()))


def resumed(workspace, state, **options):
    (loader := mixture_loader(workspace, **options)).load_state_dict(state)
    return loader


def test_each_phase_gives_its_budget_in_its_shares_and_partitions_go_on_across_phases(mixed, documents):
    rows = rows_in(mixture_loader(mixed))
    assert [len(ids) for _, ids in rows] == [32] * 625 + [11] + [80] * 150
    a, b = (sum(map(len, documents[name])) for name in ("web-a", "web-b"))
    shares = {"code": 0.25, "web-a": 0.75 * a / (a + b), "web-b": 0.75 * b / (a + b)}
    for count in (10, 333, 625):
        for name, share in shares.items():
            assert abs(sum(own == name for own, _ in rows[:count]) - share * count) <= 1
    for name, share in {"code": 0.25, "digits": 0.5, "web-b": 0.25}.items():
        assert abs(sum(own == name for own, _ in rows[FIRST_ROWS:]) - share * 150) <= 1
    assert len(streams_of(rows)["digits"]) > sum(map(len, documents["digits"])), "one must come round again"
    assert_whole_epochs(rows, documents)
    assert rows != rows_in(mixture_loader(mixed, seed=1))


def test_targets_and_positions_follow_from_the_inputs(mixed, documents):
    loader, eos = mixture_loader(mixed), documents["code"][0][-1]
    streams, at = streams_of(rows := rows_in(loader)), dict.fromkeys(documents, 0)
    batches = list(loader)
    assert [batch["inputs"].shape for batch in batches] == [(7, 32)] * 89 + [(7, 80)] * 22
    served = [
        row for batch in batches for row in zip(batch["targets"].tolist(), batch["position_ids"].tolist(), strict=True)
    ]
    for (name, ids), (targets, positions) in zip(rows, served, strict=False):
        following = streams[name][at[name] + 1 : at[name] + 1 + len(ids)]
        at[name] += len(ids)
        assert targets[: len(following)] == [-100 if a == eos else b for a, b in zip(ids, following, strict=False)]
        assert set(targets[len(ids) :]) <= {-100}
        assert positions[: len(ids)] == [(*ids[:n][::-1], eos).index(eos) for n in range(len(ids))]
    assert len(served) == len(rows) + 1 and set(served[-1][0]) == {-100}


@pytest.mark.parametrize("stop", [100, FIRST_ROWS, 700])
def test_a_state_resumes_on_other_ranks_from_the_store_alone(mixed, stop):
    head, state = stopped_after(mixed, stop)
    store = open_store(mixed.root / "store")
    ranks = [
        store.token_batches(SEQ_LEN, 5, mixture="main", rank=r, world_size=3, partition_ids=True) for r in range(3)
    ]
    for loader in ranks:
        loader.load_state_dict(state)
    tail = rows_in(ranks[0], [batch for step in zip(*ranks, strict=True) for batch in step])
    assert head + tail == rows_in(mixture_loader(mixed))


EDITS = {
    "later weights": (100, [FIRST, {"tokens": 9000, "weights": {"web-a": 1, "digits": 1}, "seq_len": 50}]),
    "the rest of this phase": (100, [FIRST | {"tokens": 3200}, {"tokens": 9000, "weights": {"code": 5, "web-*": 1}}]),
    "a longer phase": (625, [FIRST | {"tokens": 25_000, "weights": {"code": 2, "web-*": 6}}, SECOND]),
    "one more at the end": (776, [FIRST, SECOND, FIRST]),
}


@pytest.mark.parametrize(("stop", "phases"), EDITS.values(), ids=EDITS)
def test_after_an_edit_to_what_is_to_come_nothing_is_repeated_or_skipped(editable, documents, stop, phases):
    head, state = stopped_after(editable, stop)
    mix(editable, phases).build()
    editable.store.manifests.path(state["phases"][0]["manifest"]).unlink()  # As `gc` would, in time.
    rows = head + rows_in(resumed(editable, state, batch_size=3))
    assert sum(len(ids) for _, ids in rows) == sum(phase["tokens"] for phase in phases)
    assert_whole_epochs(rows, documents)
    assert rows == rows_in(mixture_loader(editable))


@pytest.mark.parametrize(
    ("stop", "phases", "message"),
    [
        (100, [FIRST | {"weights": {"code": 1}}, SECOND], "phase 1 had other weights.*`tokens: 3200`"),
        (100, [FIRST | {"tokens": 3199}, SECOND], "phase 1 has given 3200 tokens, and now has 3199"),
        (626, [FIRST | {"tokens": 30_000}, SECOND], "phase 1 has given 20011 tokens"),
        (627, [FIRST, SECOND | {"seq_len": 40}], "phase 2 had seq_len=80, not 40"),
        (627, [FIRST], "phase 2 is gone"),
    ],
)
def test_an_edit_to_what_has_been_consumed_is_refused_by_name(editable, stop, phases, message):
    _, state = stopped_after(editable, stop)
    mix(editable, phases).build()
    with pytest.raises(UserError, match=f"mixture/main has been edited.*{message}"):
        resumed(editable, state)


def test_a_run_keeps_its_data_through_a_rebuild_and_an_edit_may_add_a_partition(editable, documents):
    whole, (head, state) = rows_in(mixture_loader(editable)), stopped_after(editable, 100)
    editable.write("web-b/more-train.jsonl", prose(400, seed=4))
    editable.write("web-c/train.jsonl", prose(5, seed=5))
    editable.configure(sources=editable.config["sources"] | {"web-c": {"path": "web-c"}}).build()
    with pytest.warns(OutdatedWarning, match="served as it was then"):
        assert head + rows_in(resumed(editable, state)) == whole

    mix(editable, [FIRST, {"tokens": 8000, "weights": {"web-b": 1, "web-c": 1}}]).build()
    with pytest.warns(OutdatedWarning):
        loader = resumed(editable, state)
        middle = rows_in(loader, islice(loader, 80))
        again = pickle.loads(pickle.dumps(resumed(editable, loader.state_dict())))
    rows = head + middle + rows_in(again, DataLoader(again, batch_size=None, num_workers=2))
    assert rows[:FIRST_ROWS] == whole[:FIRST_ROWS] and len(streams_of(rows)["web-c"]) == 4000
    assert_whole_epochs(rows, documents | {"web-c": encoded(editable)["web-c"]})

    mix(editable, [FIRST, {"tokens": 100_000, "weights": {"web-b": 1}}], max_epochs=8).build()
    with pytest.raises(UserError, match="goes on with 'web-b' as it was then"):
        resumed(editable, state)
    editable.store.manifests.path(state["phases"][0]["manifest"]).unlink()
    del loader, again
    with pytest.raises(UserError, match="`gc` has deleted it"):
        resumed(editable, state)


def test_an_edit_that_is_not_built_is_warned_of(editable):
    with pytest.warns(OutdatedWarning, match=r"mixture/main is outdated \(mixture/main: settings changed: phases"):
        mixture_loader(mix(editable, [FIRST]))


@pytest.mark.parametrize(
    "given", [{"weights": {"code": 1}}, {"epochs": None}, {"split": "validation"}, {"tokenizer": "bpe"}]
)
def test_arguments_that_the_mixture_settles_are_refused(mixed, given):
    with pytest.raises(UserError, match=f"{next(iter(given))}= cannot go with mixture="):
        mixture_loader(mixed, **given)


def test_other_mistakes_are_named(mixed):
    store, (_, state) = mixed.open(), stopped_after(mixed, 1)
    with pytest.raises(UserError, match="did you mean 'main'"):
        store.token_batches(mixture="mian")
    with pytest.raises(TypeError, match="did you mean 'seed'"):
        store.token_batches(mixture="main", sed=1)
    with pytest.raises(UserError, match="mixture='main', not None"):
        store.token_batches(SEQ_LEN).load_state_dict(state)
    with pytest.raises(UserError, match="mixture=None, not 'main'"):
        resumed(mixed, store.token_batches(SEQ_LEN).state_dict())
    with pytest.raises(UserError, match="phase 1 had seq_len=32, not 64"):
        resumed(mixed, state, seq_len=64)


@pytest.mark.parametrize("options", [{}, {"weights": {"web-*": 1, "code": 1}, "epochs": 2}, {"mixture": "main"}])
def test_token_rows_are_those_of_token_batches(mixed, options):
    store = mixed.open()
    rows, batches = pickle.loads(pickle.dumps(store.token_rows(48, **options))), store.token_batches(48, 5, **options)
    assert len(rows) == len(store.token_batches(48, 1, **options))
    for own, batch in zip(DataLoader(rows, 5), batches, strict=True):
        count = len(own["labels"])
        assert torch.equal(own["input_ids"], batch["inputs"][:count])
        real = own["input_ids"] != 3
        assert torch.equal(own["position_ids"][real], batch["position_ids"][:count][real])
        unscored = (own["position_ids"] == 0) | ~real
        assert torch.equal(own["labels"], own["input_ids"].masked_fill(unscored, -100))
    with pytest.raises(IndexError):
        rows[len(rows)]


def test_a_sampler_that_would_blend_the_phases_is_refused(mixed):
    rows = mixed.open().token_rows(mixture="main", seq_len=SEQ_LEN)
    with pytest.raises(UserError, match="shuffle=False"):
        list(islice(DataLoader(rows, 1, shuffle=True, generator=torch.Generator().manual_seed(0)), 30))
    rows = mixed.open().token_rows(mixture="main", seq_len=SEQ_LEN)
    with pytest.raises(UserError, match="shuffle=False"):
        next(iter(DataLoader(rows, 8, shuffle=True, generator=torch.Generator().manual_seed(0))))
