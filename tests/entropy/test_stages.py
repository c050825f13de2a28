import numpy as np
import pytest

from data_assets.loading.patcher import load_patcher


def test_new_text_is_patched_as_the_stored_text_was(small):
    small.build("patches")
    patcher = load_patcher(small.store)
    rows = small.sql("FROM documents JOIN entropies USING (id) JOIN patches USING (id)")
    assert len(rows) == 140
    for row in rows:
        assert patcher(row["text"]) == row["patch_lengths"]
        assert patcher.entropies(row["text"]).tolist() == row["entropies"]
    assert np.concatenate([row["patch_lengths"] for row in rows]).mean() == pytest.approx(4.5, rel=0.1)
