import pytest

from data_assets.loading.exports import shuffle
from tests.support.text import code, prose
from tests.support.workspace import Workspace


@pytest.fixture(scope="package")
def built(tmp_path_factory):
    """Two partitions, two splits and some dropped duplicates, with every asset built. Tests must not change it."""
    workspace = Workspace(tmp_path_factory.mktemp("exports"))
    workspace.write("code/a.jsonl", [*code(150), *code(5)])
    workspace.write("prose/a.jsonl", prose(250))
    workspace.configure(
        sources={"c++": {"path": "code"}, "prose.en": {"path": "prose"}},
        validation_fraction=0.1,
        selection={"dedup": "exact"},
        tokenizers={"bpe": {"vocab_size": 400}},
    ).build()
    return workspace


@pytest.fixture(autouse=True)
def _many_rounds(monkeypatch):
    monkeypatch.setattr(shuffle, "_HAND_BYTES", 300)
    monkeypatch.setattr(shuffle, "_ROUND_BYTES", 2500)
