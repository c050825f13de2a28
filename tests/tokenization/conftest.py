from functools import cache

import pytest

from data_assets.tokenization.encoding import Encoder
from data_assets.tokenization.pretrained import import_tokenizer


@pytest.fixture(scope="session")
def hub_encoder(tmp_path_factory):
    @cache
    def load(name):
        folder = tmp_path_factory.mktemp("tokenizer")
        import_tokenizer(name, None, folder)
        return Encoder(folder)

    return load
