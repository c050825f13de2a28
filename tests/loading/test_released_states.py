"""States that release 0.2.0 saved resume to the batches that it gave. Never rewrite `released_states.json`."""

import json
import tarfile
from hashlib import sha256
from pathlib import Path

import pytest

from data_assets import open_store
from tests.support.loading import samples_of

CASES = json.loads(Path(__file__).with_name("released_states.json").read_bytes())


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    with tarfile.open(Path(__file__).parents[1] / "store/version_1.tar.gz") as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("released"), filter="data")
    return open_store(folder / "store")


def checksum(loader):
    return sha256(json.dumps(samples_of(loader)).encode()).hexdigest()[:16]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["state"]["settings"]["loader"])
def test_the_rest_of_the_pass_and_the_next_epoch_are_as_they_were(released, case):
    state = case["state"]
    for _ in ("as it was saved", "saved again"):
        loader = getattr(released, state["settings"]["loader"])(**case["options"])
        loader.load_state_dict(state)
        state = loader.state_dict()
        loader.set_epoch(state["epoch"])
        assert checksum(loader) == case["rest"]
        loader.set_epoch(state["epoch"] + 1)
        assert checksum(loader) == case["next"]
