import pickle

import datasets
import pyarrow as pa
import pytest

from tests.support.loading import fill


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")


def test_a_split_comes_in_ascending_length_with_its_own_text(workspace):
    fill(workspace).configure(validation_fraction=0.3, selection={"where": "length(text) > 200"}).build("shards")
    for split in ("train", "validation"):
        rows = workspace.open().dataset(split=split, text=True).to_list()
        assert [row["length"] for row in rows] == sorted(row["length"] for row in rows)
        assert sorted(rows, key=lambda row: row["id"]) == workspace.sql(
            "SELECT s.partition, id, input_ids, length, text FROM shards s JOIN documents USING (id) "
            f"WHERE s.split = '{split}' ORDER BY id"
        )


def test_the_ids_are_not_copied_even_by_pickling(built, store):
    store.dataset("digits")
    before = pa.total_allocated_bytes()
    dataset = store.dataset("digits")
    size = 2 * sum(dataset["length"])
    assert pa.total_allocated_bytes() - before < size / 4
    assert len(pickled := pickle.dumps(dataset)) < size / 4
    assert pickle.loads(pickled).to_list() == dataset.to_list()
    assert set(dataset["partition"]) == {"digits"}


def test_map_and_filter_write_nothing_into_the_store(built, store):
    files = set(built.store.root.rglob("*"))
    dataset = store.dataset(text=True)
    mapped = dataset.select_columns(["input_ids"]).map(lambda row: {"last": row["input_ids"][-1]})
    assert list(mapped["last"]) == [ids[-1] for ids in dataset["input_ids"]]
    assert len(dataset.filter(lambda row: row["partition"] == "code")) == 40
    assert set(built.store.root.rglob("*")) == files
