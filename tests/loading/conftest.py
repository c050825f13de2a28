import pytest

from data_assets import open_store
from tests.support.loading import fill
from tests.support.workspace import Workspace


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """Three partitions with every asset built. Tests only read it."""
    workspace = fill(Workspace(tmp_path_factory.mktemp("loading")))
    workspace.build()
    return workspace


@pytest.fixture(scope="session")
def store(built):
    return open_store(built.root / "store")


@pytest.fixture(scope="session")
def encode(store):
    """A document's ids by `transformers`, and the end-of-text id."""
    tokenizer = store.tokenizer(split_special_tokens=True)
    return lambda text: (*tokenizer(text)["input_ids"], tokenizer.eos_token_id)
