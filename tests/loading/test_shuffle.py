from collections import Counter
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data_assets.loading.mix import Mix
from data_assets.loading.shuffle import Stream, permutation, shuffle_key
from tests.support.loading import KINDS, loader_of, samples_of


@pytest.mark.parametrize("count", [1, 2, 63, 64, 65, 4097])
def test_a_permutation_holds_everything_once(count):
    assert sorted(permutation(count, 7)) == list(range(count))


def test_all_orders_of_a_few_things_are_about_equally_likely():
    seen = Counter(tuple(permutation(4, key)) for key in range(4800))
    assert len(seen) == 24
    assert sum((count - 200) ** 2 / 200 for count in seen.values()) < 60  # Chi-squared, 23 degrees of freedom.


def test_neighbours_are_scattered():
    order = permutation(100_000, 1)
    assert abs(np.corrcoef(order[:-1], order[1:])[0, 1]) < 0.02
    assert abs(np.corrcoef(order, np.arange(100_000))[0, 1]) < 0.02


def test_the_order_is_the_one_that_saved_states_were_taken_on():
    """If this fails, raise `state.FORMAT`."""
    mix = Mix([3, 1, 0.5])
    assert permutation(10, shuffle_key(0, 0)).tolist() == [3, 6, 0, 1, 7, 8, 2, 5, 4, 9]
    assert [run.stream for index in range(12) for run in mix.runs(index, 1)] == [1, 0, 0, 0, 1, 0, 2, 0, 0, 1, 0, 0]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 5), min_size=1, max_size=300).filter(any), st.data())
def test_any_stretch_of_a_stream_is_that_stretch_of_the_whole(sizes, data):
    stream = Stream(np.array([9, *sizes], np.int32), range(1, len(sizes) + 1), 3)

    def units(start, stop):
        return [(document, at) for document, begin, end in stream.cut(0, start, stop) for at in range(begin, end)]

    whole = units(0, stream.size)
    assert sorted(whole) == [(index + 1, at) for index, size in enumerate(sizes) for at in range(size)]
    start = data.draw(st.integers(0, stream.size - 1))
    stop = data.draw(st.integers(start + 1, stream.size + 3))
    assert units(start, stop) == whole[start:stop]


@pytest.mark.parametrize("weights", [[3, 1], [199] + [1] * 199, [0.9**n for n in range(60)]], ids=len)
def test_every_stretch_of_10_000_samples_meets_the_weights(weights):
    mix, first, count = Mix(weights), 10**12, 40_000
    streams, before = np.empty(count, int), mix.taken(first)
    for run in mix.runs(first, count):
        streams[run.places] = run.stream
        assert run.first == before[run.stream]
    assert (mix.taken(first + count) - before == np.bincount(streams, minlength=len(weights))).all()
    for stream, weight in enumerate(weights):
        running = np.cumsum(streams == stream)
        assert np.abs(running[10_000:] - running[:-10_000] - 10_000 * weight / sum(weights)).max() < 10


@pytest.mark.parametrize("kind", KINDS)
def test_each_seed_and_each_epoch_has_its_own_order(store, kind):
    once = samples_of(loader_of(store, kind))
    twice = samples_of(loader_of(store, kind, epochs=2))
    assert twice[: len(once)] == once
    assert twice[len(once) :][:20] != once[:20]
    assert samples_of(islice(loader_of(store, kind, epochs=None), len(twice)))[: len(twice)] == twice
    assert samples_of(loader_of(store, kind, seed=1))[:20] != once[:20]
    loader = loader_of(store, kind)
    assert samples_of(loader) == samples_of(loader) == once
    loader.set_epoch(1)
    assert samples_of(loader)[:20] != once[:20]
