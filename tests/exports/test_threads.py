import shutil
import tracemalloc

import pytest

from data_assets.errors import UserError
from data_assets.exports import shuffle, threads
from data_assets.store.refs import Node
from tests.support.exporting import contents, run_export
from tests.support.text import prose
from tests.support.workspace import Workspace

READ = {"megatron": "shards/bpe", "nanotron": "shards/bpe", "parquet": "shards/bpe", "blt": "entropies"}


@pytest.mark.parametrize("format_name", READ)
def test_the_bytes_do_not_depend_on_the_cores(built, tmp_path, monkeypatch, format_name):
    found = []
    for cores in (1, 7):
        monkeypatch.setattr(threads, "default_workers", lambda cores=cores: cores)
        run_export(built, format_name, tmp_path, splits=["train", "validation"])
        found.append(contents(tmp_path))
    assert found[0] == found[1]


@pytest.mark.parametrize(("format_name", "asset"), READ.items())
def test_one_altered_bit_stops_the_export(built, tmp_path, format_name, asset):
    copy = Workspace(shutil.copytree(built.root, tmp_path / "copy")).configure(**built.config)
    path = copy.store.objects.path(copy.store.current(Node(asset, "prose.en")).parts[0].files[asset.split("/")[0]])
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    with pytest.raises(UserError, match="has been altered"):
        run_export(copy, format_name, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_memory_follows_the_buffers_and_not_the_data(workspace, monkeypatch):
    for number in range(4):
        workspace.write(f"data/{number}.jsonl", [text * 30 for text in prose(150, seed=number)])
    tokenizers = {"bpe": {"vocab_size": 290, "sample_mb": 1}}
    workspace.configure(sources={"a": {"path": "data"}}, tokenizers=tokenizers).build("shards")
    monkeypatch.setattr(shuffle, "BUFFER_BYTES", 50_000)
    monkeypatch.setattr("data_assets.store.hashing._BLOCK_BYTES", 50_000)
    monkeypatch.setattr(threads, "default_workers", lambda: 2)
    run_export(workspace, "megatron", workspace.root / "out")
    tracemalloc.start()
    try:
        size = run_export(workspace, "megatron", workspace.root / "out").size
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < size / 4
