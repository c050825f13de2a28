"""A store that format 1 wrote must open, whole, in every later release. Never rewrite the archive."""

import json
import tarfile
from pathlib import Path

import pytest

from data_assets import open_store
from data_assets.store.maintenance import verify
from data_assets.store.refs import Node
from tests.support.workspace import work_done


@pytest.fixture
def released(workspace):
    with tarfile.open(Path(__file__).with_name("version_1.tar.gz")) as archive:
        archive.extractall(workspace.root, filter="data")
    return workspace


def test_it_reads_as_it_did(released):
    then, store = json.loads((released.root / "expected.json").read_text()), open_store(released.root / "store")
    assert verify(released.store)[1] == []
    for view, hidden in then["views"]:
        rows = store.sql(f"FROM {view} ORDER BY ALL").drop_columns(hidden).to_pylist()
        for row in rows:  # Columns that views have gained.
            assert row.pop("original_text", row.get("text")) == row.get("text")
            assert row.pop("step", "selection") == "selection"
        assert rows == then["rows"][view]
    loader = store.token_batches(seq_len=16, batch_size=2)
    loader.load_state_dict(then["state"])
    assert next(iter(loader))["inputs"].tolist() == then["next_batch"]
    assert store.tokenizer()("def river")["input_ids"] == then["ids"]
    assert store.patcher()("def river") == then["patches"]


def test_an_upgrade_outdates_nothing(released):
    assert {state.condition for state in released.states().values()} == {"fresh"}


def test_building_on_it_refits_nothing(released):
    fitted = [Node("tokenizer/bpe"), Node("entropy_model"), Node("patcher")]
    before = [released.store.current(node).data_version for node in fitted]
    released.write("prose/b.jsonl", ["Something new."])
    assert "shards/bpe[prose]" in work_done(released.build())
    assert [released.store.current(node).data_version for node in fitted] == before
