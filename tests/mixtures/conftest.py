import shutil

import pytest

from tests.support.mixing import encoded, fill
from tests.support.workspace import Workspace


@pytest.fixture(scope="session")
def mixed(tmp_path_factory):
    """Tests only read it."""
    workspace = fill(Workspace(tmp_path_factory.mktemp("mixtures") / "project"))
    workspace.build()
    return workspace


@pytest.fixture(scope="session")
def documents(mixed):
    return encoded(mixed)


@pytest.fixture
def editable(mixed, tmp_path):
    return Workspace(shutil.copytree(mixed.root, tmp_path / "copy")).configure(**mixed.config)
