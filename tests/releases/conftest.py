import uuid

import fsspec
import pytest

from benchmarks.s3_server import CREDENTIALS, S3Server
from tests.support.releasing import publish
from tests.support.text import code, prose
from tests.support.workspace import Workspace


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """Seven shards in two partitions, released as v1 and pushed to `copy`. No test changes it."""
    workspace = Workspace(tmp_path_factory.mktemp("corpus"))
    for number in range(5):
        workspace.write(f"prose/{number}.jsonl", prose(300, seed=number))
    for number in range(2):
        workspace.write(f"code/{number}.jsonl", code(200, seed=number))
    phases = [
        {"tokens": 70_001, "weights": {"prose": 2, "code": 1}},
        {"tokens": 30_000, "weights": {"prose": 1}, "seq_len": 96},
    ]
    workspace.configure(
        sources={name: {"path": name} for name in ("code", "prose")},
        validation_fraction=0.05,
        tokenizers={"bpe": {"vocab_size": 400}},
        mixtures={"mix": {"phases": phases}},
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("data_assets.sources.chunks.group_files", lambda files: [[file] for file in files])
        workspace.build()
    publish(workspace, "v1", workspace.root / "copy")
    return workspace


@pytest.fixture
def small_blocks(monkeypatch):
    """So that a small corpus has as many blocks and lanes as one of some megabytes."""
    monkeypatch.setattr("data_assets.loading.blocks._LEAST_BYTES", 1024)


@pytest.fixture
def s3(monkeypatch):
    server = S3Server()
    for name, value in (CREDENTIALS | {"AWS_ENDPOINT_URL": server.endpoint}).items():
        monkeypatch.setenv(name, value)
    server.options = {"endpoint_url": server.endpoint, "key": "made-up", "secret": "made-up-secret"}
    fsspec.filesystem("s3", **server.options).mkdir(bucket := f"bucket-{uuid.uuid4().hex}")
    server.url = f"s3://{bucket}/corpus"
    yield server
    server.stop()
