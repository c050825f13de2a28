import json
import shlex

import pytest

from data_assets import open_store
from data_assets.errors import UserError
from data_assets.releases.push import push
from data_assets.store.bucket import Bucket
from tests.support.loading import samples_of
from tests.support.releasing import command, publish, size_of
from tests.support.text import prose

QUERY = "SELECT id, text, input_ids FROM kept JOIN shards USING (id) ORDER BY id"


def test_a_pushed_folder_is_read_as_the_store_is_and_cannot_be_changed(corpus, tmp_path):
    copy = corpus.root / "copy"
    assert open_store(copy).sql(QUERY).to_pylist() == corpus.sql(QUERY)
    assert samples_of(open_store(copy).token_batches(64)) == samples_of(corpus.open().token_batches(64))
    first = corpus.sql(QUERY)[0]["id"]
    assert command(copy, "show", first) == command(corpus.file, "show", first)
    for config, name in ((copy, "there"), (corpus.file, "here")):
        command(config, "export", "megatron", tmp_path / name)
    there, here = (sorted(path.read_bytes() for path in (tmp_path / n).rglob("*.bin")) for n in ("there", "here"))
    assert there == here != []
    assert "intact" in command(copy, "verify") and "release v1" in command(copy, "status")
    for arguments in (["gc"], ["release", "v1", "--delete"]):
        with pytest.raises(UserError, match="read-only"):
            command(copy, *arguments)


@pytest.mark.parametrize(
    ("read", "asset"),
    [
        (lambda folder: open_store(folder).token_batches(64, mixture="mix"), "mixture/mix"),
        (lambda folder: open_store(folder).patcher(), "patcher"),
        (lambda folder: open_store(folder).dataset(text=True), "selection"),
        (lambda folder: command(folder, "export", "parquet", folder.with_name("out")), "selection"),
    ],
)
def test_what_was_not_pushed_is_refused_with_the_command_that_sends_it(corpus, tmp_path, read, asset):
    push(corpus.store, "v1", str(folder := tmp_path / "a copy"), ["shards"])
    with pytest.raises(UserError, match=f"{asset} was not pushed") as caught:
        read(folder)
    _, *arguments = shlex.split(str(caught.value).split("`")[1])
    assert arguments == ["push", "v1", str(folder), "--select", asset]
    command(corpus.file, *arguments)
    read(folder)


def test_select_sends_an_asset_and_what_it_is_read_with_and_more_can_follow(corpus, tmp_path):
    assert push(corpus.store, "v1", str(tmp_path), ["mixture"]).assets == ["mixture/mix", "shards/bpe", "tokenizer/bpe"]
    store = open_store(tmp_path)
    assert not list(tmp_path.rglob("*.parquet")) and "intact" in command(tmp_path, "verify")
    assert samples_of(store.token_batches(64, mixture="mix")) == samples_of(
        corpus.open().token_batches(64, mixture="mix")
    )
    for read in (store.byte_batches, lambda: store.sql("SELECT count(*) FROM kept")):
        with pytest.raises(UserError, match="was not pushed"):
            read()
    with pytest.raises(UserError, match="no asset 'raw' to push"):
        push(corpus.store, "v1", str(tmp_path), ["raw"])
    push(corpus.store, "v1", str(tmp_path), ["selection"])
    assert open_store(tmp_path).sql(QUERY).to_pylist() == corpus.sql(QUERY)


@pytest.mark.slow
def test_a_second_release_sends_only_what_changed_and_a_name_never_moves(small, tmp_path):
    small.write("prose/a.jsonl", prose(2000))
    small.configure(patches=False).build()
    first = publish(small, "v1", copy := tmp_path / "copy")
    assert first.sent == pytest.approx(size_of(copy), rel=0.01)
    small.write("code/a.jsonl", ["x = 1\n"])
    small.build()
    second = publish(small, "v2", copy)
    assert second.sent < first.sent / 10 and second.skipped > first.sent * 0.8
    assert [row["removed"] for row in json.loads(command(copy, "diff", "v1", "v2", "--json"))] == [59, 0]
    assert open_store(copy).token_batches().state_dict()["release"] == "v2"

    command(small.file, "release", "v1", "--delete")
    with pytest.raises(UserError, match="another release named v1"):
        publish(small, "v1", copy)


def test_a_push_goes_only_to_an_empty_folder_or_an_earlier_push(corpus, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for place, message in ((tmp_path, "holds notes.txt"), (corpus.store.root / "x", "inside the store")):
        with pytest.raises(UserError, match=message):
            push(corpus.store, "v1", str(place))
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_push_that_stops_publishes_nothing_and_goes_on_and_mends_damage(corpus, tmp_path, monkeypatch):
    upload, calls = Bucket.upload, iter(range(1000))

    def failing(*arguments):
        if next(calls) >= 20:
            raise OSError("The disk is full")
        upload(*arguments)

    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(Bucket, "upload", failing)
        push(corpus.store, "v1", str(tmp_path))
    for location in (tmp_path, f"file://{tmp_path}"):
        with pytest.raises(UserError, match=r"no push .* has finished"):
            open_store(location)
    assert push(corpus.store, "v1", str(tmp_path)).skipped

    path = max(tmp_path.rglob("*.arrow"), key=lambda path: path.stat().st_size)
    path.write_bytes(path.read_bytes()[::-1])
    with pytest.raises(UserError, match="1 of the store's files"):
        command(tmp_path, "verify")
    push(corpus.store, "v1", str(tmp_path))
    assert open_store(tmp_path).sql(QUERY).to_pylist() == corpus.sql(QUERY) and "intact" in command(tmp_path, "verify")
