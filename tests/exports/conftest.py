import fsspec
import pytest

from data_assets.exports import nanotron, shuffle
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
def _many_buffers(monkeypatch):
    monkeypatch.setattr(shuffle, "_RUN_BYTES", 300)
    monkeypatch.setattr(shuffle, "BLOCK_BYTES", 1500)
    monkeypatch.setattr(shuffle, "BUFFER_BYTES", 5000)
    monkeypatch.setattr(nanotron, "_FILE_BYTES", 20_000)


@pytest.fixture
def s3(monkeypatch):
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    monkeypatch.setitem(fsspec.config.conf, "s3", {"key": "made-up", "secret": "made-up", "endpoint_url": endpoint})
    for name, value in {"ACCESS_KEY_ID": "made-up", "SECRET_ACCESS_KEY": "made-up", "ENDPOINT_URL": endpoint}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    fsspec.filesystem("s3").mkdir(bucket := f"bucket-{server.get_host_and_port()[1]}")  # The mocks share their state.
    yield f"s3://{bucket}/out"
    server.stop()


@pytest.fixture
def memory(tmp_path):
    return f"memory://{tmp_path.name}/out"
