import gc
import json
import pickle
import shutil
from itertools import islice

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data_assets import open_store
from data_assets.errors import UserError
from data_assets.loading.freshness import OutdatedWarning
from data_assets.store.maintenance import collect_garbage
from tests.support.loading import KINDS, loader_of, rows_of, samples_of
from tests.support.text import prose

LEGS = st.lists(st.tuples(st.integers(1, 3), st.integers(1, 40), st.integers(0, 25)), max_size=3)


@pytest.mark.parametrize("weights", [None, {"code": 2, "digits": 1, "prose": 0.1}], ids=["plain", "weighted"])
@pytest.mark.parametrize("kind", KINDS)
def test_any_ranks_batch_sizes_and_resume_points_give_the_same_samples_once(store, kind, weights):
    expected = samples_of(loader_of(store, kind, 64, weights=weights, epochs=2))

    @settings(max_examples=6, deadline=None, derandomize=True)
    @given(LEGS, st.integers(1, 4))
    def check(legs, last_world_size):
        state, seen = None, []
        for world_size, batch_size, steps in [*legs, (last_world_size, 37, None)]:
            options = {"weights": weights, "epochs": 2, "world_size": world_size}
            ranks = [loader_of(store, kind, batch_size, rank=rank, **options) for rank in range(world_size)]
            for loader in ranks if state else ():
                loader.load_state_dict(json.loads(state))
            promised = list(map(len, ranks)) if steps is None and kind != "patch_batches" else None
            batches = [list(islice(loader, steps)) for loader in ranks]
            assert promised in (None, list(map(len, batches)))
            if kind != "examples":
                assert len(set(map(len, batches))) == 1
            seen += samples_of(own[step] for step in range(len(batches[0])) for own in batches if step < len(own))
            (state,) = {json.dumps(loader.state_dict()) for loader in ranks}
        assert seen == expected

    check()


@pytest.mark.parametrize("kind", KINDS)
def test_a_finished_run_stays_finished_and_can_be_given_more_epochs(store, kind):
    first = loader_of(store, kind, 50)
    batches = list(first)
    assert all(row for batch in batches[:-1] for row in rows_of(batch))
    (again := loader_of(store, kind, 3)).load_state_dict(first.state_dict())
    assert list(again) == []
    (longer := loader_of(store, kind, 30, epochs=2)).load_state_dict(again.state_dict())
    assert samples_of([*batches, *longer]) == samples_of(loader_of(store, kind, 50, epochs=2))


@pytest.mark.parametrize("kind", KINDS)
def test_a_look_at_a_batch_leaves_the_state_alone(store, kind):
    loader, untouched = loader_of(store, kind), loader_of(store, kind)
    batches, expected = iter(loader), iter(untouched)
    for look in (lambda: next(iter(loader)), lambda: list(islice(loader, 3)), lambda: iter(loader)):
        assert samples_of(islice(batches, 10)) == samples_of(islice(expected, 10))
        look()
        assert loader.state_dict() == untouched.state_dict()
    del batches
    for _ in range(2):
        next(iter(loader))
    assert loader.state_dict() == untouched.state_dict()


def test_a_look_after_a_resumed_pass_leaves_it_finished_and_a_new_pass_counts_from_its_first_batch(store):
    loader = loader_of(store, "patch_batches", 20)
    loader.load_state_dict(loader.state_dict(batches_consumed=2))
    list(loader)
    finished = loader.state_dict()
    next(iter(loader))
    assert loader.state_dict() == finished
    assert [loader.state_dict()["sample"] for _ in islice(loader, 3)] == [20, 40, 60]
    assert loader.state_dict()["sample"] == 60


def test_of_two_open_passes_the_state_follows_the_one_that_goes_on_and_doubt_is_refused(store):
    loader = loader_of(store, "token_batches")
    list(islice(batches := iter(loader), 10))
    next(look := iter(loader))
    with pytest.raises(UserError, match="two passes"):
        loader.state_dict()
    next(batches)
    assert loader.state_dict()["sample"] == 44
    next(look)
    assert loader.state_dict()["sample"] == 8


def test_a_loop_that_sets_the_epoch_resumes_inside_it(store):
    first, second = loader_of(store, "token_batches"), loader_of(store, "token_batches")
    first.set_epoch(2)
    whole = samples_of(first)
    second.load_state_dict(first.state_dict(batches_consumed=5))
    second.set_epoch(2)
    assert samples_of(second) == whole[20:]
    batches = iter(second)
    for loader in (first, second):
        loader.set_epoch(3)
    assert samples_of(second) == samples_of(first)
    with pytest.raises(UserError, match="during this pass"):
        next(batches)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("token_batches", {"seed": 4}, "seed=0, not 4"),
        ("token_batches", {"seq_len": 49}, "seq_len=48, not 49"),
        ("token_batches", {"partitions": ["code"]}, "other partitions"),
        ("token_batches", {"weights": {"code": 1, "prose": 1, "digits": 1}}, "other weights"),
        ("byte_batches", {}, r"loader='token_batches', not 'byte_batches'\. Make the loader as it was made then\.$"),
    ],
)
def test_a_state_from_other_settings_is_refused_by_name(store, kind, options, message):
    with pytest.raises(UserError, match=message):
        loader_of(store, kind, **options).load_state_dict(loader_of(store, "token_batches").state_dict())


@pytest.mark.parametrize("change", [{"format": 3}, {"sample": -1}, {"settings": None}])
def test_a_garbled_state_is_refused(store, change):
    loader = loader_of(store, "byte_batches")
    with pytest.raises(UserError, match=next(iter(change))):
        loader.load_state_dict(loader.state_dict() | change)


def test_a_state_reopens_its_own_data_after_rebuilds_and_a_move(small, tmp_path_factory):
    def checkpoint(**options):
        small.build("shards")
        batches = iter(loader := loader_of(small.open(), "token_batches", **options))
        next(batches)
        return options, loader.state_dict(), samples_of(batches)

    taken = [checkpoint(), checkpoint(partitions=["prose"])]
    extra = small.write("prose/b.jsonl", prose(9, seed=1))
    small.write("new.jsonl", prose(9, seed=2))
    small.configure(sources=small.config["sources"] | {"new": {"path": "new.jsonl"}})
    taken.append(checkpoint())
    extra.unlink()
    del small.config["sources"]["code"]
    small.configure()
    taken.append(checkpoint())
    small.write("prose/b.jsonl", prose(9, seed=3))
    small.build("tokenizer", "shards", retrain=True)

    moved = shutil.move(small.root / "store", tmp_path_factory.mktemp("moved") / "store")
    files = {path: path.stat().st_mtime_ns for path in moved.rglob("*")}
    for options, state, rest in taken:
        loader = loader_of(open_store(moved), "token_batches", **options)
        with pytest.warns(OutdatedWarning, match="as it was then"):
            loader.load_state_dict(state)
        assert loader.state_dict() == state
        assert samples_of(loader) == rest
    assert {path: path.stat().st_mtime_ns for path in moved.rglob("*")} == files


def test_gc_spares_an_open_loader_and_a_state_whose_data_is_gone_is_refused(small, store):
    small.build("byte_shards")
    loader = loader_of(small.open(), "byte_batches")
    state, expected = loader.state_dict(), samples_of(loader)
    small.write("prose/a.jsonl", prose(9, seed=1))
    small.build("byte_shards")
    collect_garbage(small.store, keep_days=0)
    assert samples_of(pickle.loads(pickle.dumps(loader))) == expected
    del loader
    gc.collect()
    collect_garbage(small.store, keep_days=0)
    for other in (small.open(), store):
        with pytest.raises(UserError, match=f"byte_shards, snapshot {state['snapshot']}.*gc"):
            loader_of(other, "byte_batches").load_state_dict(state)


@pytest.mark.slow
def test_a_state_stays_under_1_kb_with_200_weighted_partitions(workspace):
    weights = {f"partition-{index}": 1 + index % 17 for index in range(200)}
    for index, name in enumerate(weights):
        workspace.write(f"{name}.jsonl", prose(2, seed=index))
    workspace.configure(sources={name: {"path": f"{name}.jsonl"} for name in weights}, patches={"mode": "space"})
    workspace.build("patches")
    for kind in ("byte_batches", "patch_batches"):
        first, second = (loader_of(workspace.open(), kind, 500, weights=weights, epochs=None) for _ in range(2))
        batches = iter(first)
        list(islice(batches, 40))
        assert len(json.dumps(first.state_dict())) < 1000
        second.load_state_dict(first.state_dict())
        assert samples_of(islice(second, 1)) == samples_of([next(batches)])
