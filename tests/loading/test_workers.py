from copy import deepcopy
from itertools import islice

import pytest
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from data_assets.errors import UserError
from tests.support.loading import KINDS, loader_of, samples_of

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:'set_vital'")


def small(store, kind="patch_batches", batch_size=60, **options):
    return loader_of(store, kind, batch_size, partitions=["code", "digits"], **options)


@pytest.mark.parametrize("kind", KINDS)
def test_workers_give_the_same_order_and_resume_with_other_ranks_and_workers(store, kind):
    expected = samples_of(small(store, kind))
    first = small(store, kind, 5)
    seen = list(islice(DataLoader(first, batch_size=None, num_workers=3, multiprocessing_context="fork"), 4))
    with pytest.raises(UserError, match="batches_consumed"):
        first.state_dict()
    ranks = [small(store, kind, 30, rank=rank, world_size=2) for rank in range(2)]
    for loader in ranks:
        loader.load_state_dict(first.state_dict(batches_consumed=4))
    steps = zip(*(list(DataLoader(loader, batch_size=None, num_workers=2)) for loader in ranks), strict=True)
    assert samples_of([*seen, *(batch for step in steps for batch in step)]) == expected


@pytest.mark.slow
def test_spawned_workers_resume(store):
    loader = small(store)
    expected = samples_of(loader)
    loader.load_state_dict(loader.state_dict(batches_consumed=1))
    assert (
        samples_of(DataLoader(loader, batch_size=None, num_workers=2, multiprocessing_context="spawn")) == expected[60:]
    )
    with pytest.raises(UserError, match="batches_consumed"):
        loader.state_dict()


@pytest.mark.parametrize("kind", ["token_batches", "patch_batches"])
@pytest.mark.parametrize("options", [{}, {"num_workers": 3}, {"num_workers": 2, "persistent_workers": True}])
def test_a_loaded_state_holds_until_a_pass_has_ended_and_later_passes_are_whole(store, kind, options):
    loader = small(store, kind, 5)
    expected, states = samples_of(loader), [loader.state_dict(batches_consumed=used) for used in range(3)]
    passes = DataLoader(loader, batch_size=None, **options)
    for _ in ("loaded", "loaded again"):
        loader.load_state_dict(states[2])
        assert samples_of(islice(passes, 1)) == expected[10:15], "a look at one batch must not use the state up"
        assert samples_of(passes) == expected[10:]
        assert samples_of(islice(passes, 1)) == expected[:5]
        assert loader.state_dict(batches_consumed=1) == states[1]
        assert samples_of(passes) == expected


def test_a_look_at_a_batch_does_not_hide_that_workers_are_reading(store):
    loader = small(store, batch_size=5)
    list(islice(DataLoader(loader, batch_size=None, num_workers=1), 3))
    next(iter(loader))
    with pytest.raises(UserError, match="batches_consumed"):
        loader.state_dict()


def test_a_copy_of_a_loader_knows_of_its_own_workers_only(store):
    copy = deepcopy(original := small(store))
    next(iter(DataLoader(copy, batch_size=None, num_workers=1)))
    with pytest.raises(UserError, match="batches_consumed"):
        copy.state_dict()
    assert original.state_dict()["sample"] == 0


@pytest.mark.parametrize("weights", [None, {"code": 1, "digits": 3}])
def test_persistent_workers_follow_a_new_epoch_and_a_loaded_state(store, weights):
    loader, alone = small(store, weights=weights), small(store, weights=weights)
    batches = DataLoader(loader, batch_size=None, num_workers=2, persistent_workers=True)
    first = samples_of(batches)
    state = loader.state_dict(batches_consumed=1)
    for each in (loader, alone):
        each.set_epoch(1)
    assert samples_of(batches) == samples_of(alone) != first
    loader.load_state_dict(state)
    assert samples_of(batches) == first[60:]


@pytest.mark.parametrize("workers", [0, 1, 2])
def test_a_stateful_data_loader_resumes_and_its_next_pass_is_whole(store, workers):
    def stateful(batch_size=60):
        return StatefulDataLoader(small(store, batch_size=batch_size), batch_size=None, num_workers=workers)

    expected, first, second = samples_of(small(store)), stateful(), stateful()
    seen = list(islice(first, 3))
    second.load_state_dict(state := first.state_dict())
    assert samples_of([*seen, *second]) == expected
    (third := stateful()).load_state_dict(second.state_dict())
    assert samples_of(second) == samples_of(third) == expected

    (other := stateful(batch_size=50)).load_state_dict(state)
    if workers < 2:
        assert samples_of([*seen, *other]) == expected
    else:
        with pytest.raises(UserError, match="batch_size=60"):
            list(other)
        with pytest.raises(UserError, match="StatefulDataLoader"):
            second.dataset.state_dict(batches_consumed=1)
