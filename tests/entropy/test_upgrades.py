"""A better n-gram model is for new fits only."""

import tarfile
from pathlib import Path

import pytest

from data_assets.entropy import entropy_model
from tests.support.workspace import work_done


def default_sample(monkeypatch, megabytes):
    monkeypatch.setattr(entropy_model, "_NGRAM_SAMPLE_MB", megabytes)


def refits(workspace, **entropy):
    return "entropy_model" in work_done(workspace.configure(entropy=entropy).build("entropy_model"))


@pytest.fixture
def released(workspace):
    with tarfile.open(Path(__file__).parents[1] / "store/version_1.tar.gz") as archive:
        archive.extractall(workspace.root, filter="data")
    return workspace


def test_a_released_model_scores_as_it_did(released):
    patcher, rows = released.open().patcher(), released.sql("FROM documents JOIN entropies USING (id)")
    assert rows
    for row in rows:
        assert patcher.entropies(row["text"]).tolist() == row["entropies"]


def test_a_released_store_that_spells_out_its_sample_stays_fresh(released, monkeypatch):
    default_sample(monkeypatch, 64)
    released.file.write_text(released.file.read_text() + "entropy: {sample_mb: 32}\n")
    assert {state.condition for state in released.states().values()} == {"fresh"}
    released.file.write_text(released.file.read_text().replace("sample_mb: 32", "sample_mb: 64"))
    assert released.states()["entropy_model"].condition != "fresh"


def test_in_a_new_project_the_old_default_is_a_change_and_the_new_one_is_not(small, monkeypatch):
    default_sample(monkeypatch, 64)
    assert refits(small)
    assert not refits(small, sample_mb=64)
    assert refits(small, sample_mb=32)
    assert not refits(small, sample_mb=32)
    assert not refits(small, sample_mb=64)


def test_a_sample_that_has_become_the_default_keeps_its_fit(small, monkeypatch):
    default_sample(monkeypatch, 32)
    assert refits(small, sample_mb=64)
    default_sample(monkeypatch, 64)
    assert not refits(small, sample_mb=64)
