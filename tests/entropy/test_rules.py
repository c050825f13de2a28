from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data_assets.entropy import rules
from data_assets.entropy.rules import PatchRule, Scored, calibrate, patch_lengths
from data_assets.entropy.tokens import column_of
from tests.entropy.oracles import patches_of

BLT_THRESHOLD = 1.335442066192627


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [1, 2, 1, 1, 3, 2]),
        ({"include_next_token": True}, [1, 2, 1, 1, 3, 2, 1]),
        ({"monotonicity": True}, [1, 1, 1, 5, 2]),
        ({"threshold_add": 0.2}, [1, 1, 2, 1, 3, 2]),
        ({"max_patch_length": 2}, [1, 2, 1, 1, 2, 1, 2]),
    ],
)
def test_entropy_rules_give_blts_lengths(options, expected):
    entropies = np.array([3, 0.5, 2, 2.5, 3, 0.2, 0.1, 1.9, 0.3, 2], np.float16)
    rule = PatchRule(threshold=BLT_THRESHOLD, **options)
    assert patch_lengths(rule, *column_of([b"12345678"]), entropies)[0].tolist() == expected


def test_the_space_rule_gives_blts_lengths():
    assert patch_lengths(PatchRule("space"), *column_of([b"Hi, you x"]))[0].tolist() == [1, 3, 5, 2]


# Thresholds on a stored value, and nearer to one than float16 or float32 can tell.
LEVELS = st.sampled_from([-1, 0, 0.5, 1 - 1e-9, 1, 1 + 1e-9, 9])
RULES = st.builds(
    PatchRule,
    mode=st.sampled_from(["entropy", "entropy", "space", "bpe", "static", "byte"]),
    threshold=LEVELS,
    threshold_add=st.none() | LEVELS,
    max_patch_length=st.none() | st.integers(1, 5),
    include_next_token=st.booleans(),
    size=st.integers(1, 7),
) | st.builds(PatchRule, threshold=LEVELS, monotonicity=st.just(True), include_next_token=st.booleans())


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(RULES, st.lists(st.binary(max_size=20), max_size=8), st.sampled_from([1, 16, 1000]), st.integers(0, 99))
def test_a_column_is_cut_as_each_document_is_alone(rule, documents, slice_tokens, seed):
    rng = np.random.default_rng(seed)
    entropies = [rng.choice([0, 6e-8, 0.5, 1, 1.5, 5.5], len(each) + 2).astype(np.float16) for each in documents]
    starts = [np.sort(rng.integers(0, len(each) + 1, rng.integers(0, 9))) for each in documents]
    text, offsets = column_of([b"a column need not start at 0", *documents])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rules, "_SLICE_TOKENS", slice_tokens)
        lengths, bounds = patch_lengths(
            rule,
            text,
            offsets[1:],
            np.concatenate([np.empty(0, np.float16), *entropies]),
            (np.concatenate([np.empty(0, int), *starts]), np.cumsum([0, *map(len, starts)])),
        )
    expected = [patches_of(rule, *each) for each in zip(documents, entropies, starts, strict=True)]
    assert [lengths[start:stop].tolist() for start, stop in pairwise(bounds)] == expected


@pytest.mark.parametrize(("size", "dtype"), [(254, np.uint8), (255, np.uint16), (3_000_000, np.uint32)])
def test_a_long_patch_widens_the_type_and_is_not_cut(size, dtype):
    lengths, _ = patch_lengths(PatchRule("space"), *column_of([b"a b", b"x" * size]))
    assert (lengths.tolist(), lengths.dtype) == ([1, 2, 2, 1, size + 1], dtype)


def test_entropies_of_another_text_are_refused():
    with pytest.raises(ValueError, match="one float16 entropy for each"):
        patch_lengths(PatchRule(threshold=1), *column_of([b"abc"]), np.ones(3, np.float16))


def scored(scale, weight):
    entropies = np.random.default_rng(0).uniform(0, scale, 20_002).astype(np.float16)
    return Scored(column_of([bytes(20_000)]), entropies, weight)


@pytest.mark.parametrize("options", [{}, {"monotonicity": True}, {"threshold_add": 0.3}, {"max_patch_length": 8}])
def test_calibration_weighs_partitions_and_meets_the_target(options):
    samples = [scored(2, 9), scored(5, 1)]
    threshold, size = calibrate(PatchRule(**options), samples, 6)
    rule = PatchRule(threshold=threshold, **options)
    patches = sum(each.weight * len(patches_of(rule, bytes(20_000), each.entropies)) for each in samples)
    assert 200_020 / patches == pytest.approx(size) == pytest.approx(6, rel=0.005)


def test_calibration_gives_the_nearest_size_where_the_target_is_out_of_reach():
    assert calibrate(PatchRule(max_patch_length=4), [scored(2, 1)], 6)[1] == pytest.approx(4, rel=0.001)
