from itertools import pairwise

import numpy as np
import pytest

from data_assets.errors import UserError
from tests.support.loading import byte_tokens


def test_records_hold_what_the_views_hold(built, store):
    query = "SELECT id, text, entropies, patch_lengths FROM documents JOIN entropies USING (id) JOIN patches USING (id)"
    stored = {row["id"]: row for row in built.sql(query)}
    for record in store.examples():
        row = stored.pop(record["sample_id"])
        assert (record["text"], tuple(record["tokens"])) == (row["text"], byte_tokens(row["text"]))
        assert record["mask"].tolist() == [True] * len(record["tokens"])
        assert record["entropies"].tolist() == row["entropies"]
        assert record["patch_lengths"].tolist() == row["patch_lengths"]
    assert not stored


def test_tokens_and_patches_are_each_optional(store):
    def absent(**options):
        return {name for name, value in next(iter(store.examples(**options))).items() if value is None}

    assert absent(tokens=False) == {"tokens", "mask"}
    assert absent(patches=False) == {"patch_lengths"}


def test_patch_settings_are_overridden_on_the_fly(store):
    for record in store.examples(threshold=1.25):
        entropies = record["entropies"].tolist()
        starts = [0, 1, *(p for p in range(2, len(entropies)) if entropies[p - 1] > 1.25), len(entropies)]
        assert record["patch_lengths"].tolist() == [stop - start for start, stop in pairwise(starts)]
    for stored, limited in zip(store.examples(), store.examples(max_patch_length=3), strict=True):
        pieces = [min(3, length - at) for length in stored["patch_lengths"] for at in range(0, length, 3)]
        assert limited["patch_lengths"].tolist() == pieces
    assert np.all(next(iter(store.examples(mode="static", size=2)))["patch_lengths"][:-1] == 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"treshold": 1}, "did you mean 'threshold'"),
        ({"max_patch_length": 0}, "max_patch_length"),
        ({"mode": "space", "threshold": 1}, "threshold is for mode: entropy"),
        ({"mode": "bpe"}, "cannot be cut on the fly"),
        ({"patches": False, "threshold": 1}, "cannot go with"),
    ],
)
def test_bad_patch_settings_are_refused(store, options, message):
    with pytest.raises(UserError, match=message):
        store.examples(**options)
