import json
from pathlib import Path
from unittest import mock

import pytest

from data_assets.sources import chunking
from data_assets.sources.discovery import listing_stamp, pending_sources
from data_assets.sources.partitions import source_of
from data_assets.sources.readers import files
from tests.support.formats import encoded
from tests.support.text import jsonl
from tests.support.workspace import Workspace, work_done

BY_FIELD = {"partition_by_field": "meta.set"}
KEYS = {"Wikipedia (en)": "data-wikipedia-en", "C": "data-c", "C++": "data-c++", "C#": "data-c#", "../x": "data-x"}


def mixed(count, domains=tuple(KEYS)):
    return [{"text": f"text {n}", "meta": {"set": domains[n % len(domains)]}} for n in range(count)]


def test_a_field_makes_partitions_from_one_reading_of_each_file(corpus, monkeypatch):
    monkeypatch.setattr(chunking, "HELD_BYTES", 1000)
    corpus.write("data/train.jsonl", mixed(100))
    corpus.write("data/val.parquet", encoded("a.parquet", mixed(5)))
    corpus.configure(sources={"data": {"path": "data"} | BY_FIELD})
    assert pending_sources(corpus.project) == ["data"]
    assert corpus.states()["raw[data]"].condition == "missing"
    with mock.patch.object(files, "read_json", wraps=files.read_json) as read_json:
        corpus.build("chunks")
        assert not work_done(corpus.build("chunks"))
    assert read_json.call_count == 1
    assert corpus.project.partitions == sorted(KEYS.values())
    assert not pending_sources(corpus.project)
    rows = corpus.rows("partition", "meta", "id")
    assert len({id for _, _, id in rows}) == 105
    assert all(partition == KEYS[json.loads(meta)["meta"]["set"]] for partition, meta, _ in rows)
    assert source_of(corpus.project.config, "data-c++").language == "cpp"
    assert source_of(corpus.project.config, "data-wikipedia-en").domain == "wikipedia-en"


def test_rows_without_the_field_and_rejects_are_not_lost(corpus):
    corpus.write("data/a.jsonl", b"oops\n" + jsonl(mixed(400, ["a", "b"])) + b"oops\n" + jsonl(["bare"]))
    corpus.source(**BY_FIELD)
    assert corpus.rows("partition", "source_row", role="rejects") == [("data-a", 1), ("data-b", 402)]
    assert corpus.rows("partition", "text")[-1] == ("data-unknown", "bare")


@pytest.mark.parametrize(
    ("rows", "field", "message"),
    [
        (mixed(3), "meta.sett", "no row has a value for meta.sett. The first has these fields: meta.set."),
        (mixed(1001, range(1001)), "meta.set", "more than 1,000 values"),
        ([], "meta.set", "has no rows"),
    ],
)
def test_a_field_that_cannot_partition_fails_its_source_by_name(corpus, rows, field, message):
    corpus.write("data/a.jsonl", rows)
    assert message in corpus.failure(partition_by_field=field)
    assert message in corpus.states()["raw[data]"].reason
    assert not pending_sources(corpus.project)


def test_a_changed_field_source_gains_and_loses_partitions_only_once_it_is_read(corpus):
    corpus.write("data/a.jsonl", mixed(4, ["a", "b"]))
    stamp = listing_stamp(corpus.source(**BY_FIELD).project, "data")
    corpus.write("data/a.jsonl", mixed(6, ["b", "c"]))
    assert listing_stamp(corpus.project, "data") != stamp
    assert pending_sources(corpus.project) == ["data"]
    assert corpus.states()["raw[data-a]"].reason == "changed: a.jsonl"
    assert "Build again" in Workspace.try_build(corpus, "chunks")["raw[data-b]"].state.reason
    assert set(corpus.rows("partition")) == {"data-a", "data-b"}
    assert set(corpus.source(**BY_FIELD).rows("partition")) == {"data-b", "data-c"}


@pytest.mark.parametrize("keys", [BY_FIELD, {"partition_by_folder": True}])
@pytest.mark.parametrize("fault", ["unmounted", "emptied", "truncated"])
def test_a_failing_source_keeps_its_partitions(corpus, keys, fault):
    paths = [corpus.write(f"data/{name}/a.jsonl", mixed(2, [name])) for name in "ab"]
    before = corpus.source(**keys).rows("id")
    if fault == "truncated":
        paths[0].write_bytes(b'{"text": "cut')
    else:
        (corpus.root / "data").rename(corpus.root / "away")
        if fault == "emptied":
            (corpus.root / "data").mkdir()
    assert corpus.failure(**keys)
    assert {"data-a", "data-b"} <= set(corpus.project.partitions)
    assert "failed" in {corpus.states()[f"{asset}[data-a]"].condition for asset in ("raw", "chunks")}
    assert corpus.rows("id") == before


def test_folders_make_partitions_and_each_has_its_own_splits(corpus):
    for name in ("Python/a.jsonl", "dev tools/train.jsonl", "dev tools/test.jsonl", "loose.jsonl", "images/a.png"):
        corpus.write(f"data/{name}", [name])
    corpus.source(partition_by_folder=True)
    assert corpus.rows("partition", "split", "source_file") == [
        ("data", "train", "loose.jsonl"),
        ("data-dev-tools", "test", "dev tools/test.jsonl"),
        ("data-dev-tools", "train", "dev tools/train.jsonl"),
        ("data-python", "train", "Python/a.jsonl"),
    ]
    corpus.write("data/rust/a.jsonl", ["new"])
    (corpus.root / "data/loose.jsonl").unlink()
    assert work_done(corpus.build("chunks")) == {"chunks[data-rust]": 1}
    assert set(corpus.rows("partition")) == {"data-dev-tools", "data-python", "data-rust"}


def test_a_found_key_cannot_take_another_sources_name(corpus):
    corpus.write("data/a/x.jsonl", ["found"])
    corpus.write("other.jsonl", ["named"])
    sources = {"data": {"path": "data", "partition_by_folder": True}, "data-a": {"path": "other.jsonl"}}
    assert "Rename one" in corpus.configure(sources=sources).try_build("chunks")["raw[data]"].state.reason
    assert corpus.rows("text") == ["named"]


@pytest.mark.parametrize("is_link", [False, True])
def test_an_emptied_folder_fails_and_only_one_that_is_gone_or_excluded_is_retired(corpus, is_link):
    for name in "abc":
        corpus.write(f"data/{name}/x.jsonl", [name])
    corpus.source(partition_by_folder=True)
    (corpus.root / "data/b/x.jsonl").unlink()
    if is_link:
        (corpus.root / "data/b").rmdir()
        (corpus.root / "data/b").symlink_to(corpus.root / "unmounted")
    assert "has no data files" in corpus.failure(partition_by_folder=True, exclude="c/*")
    assert corpus.rows("text") == ["a", "b"]
    (Path.unlink if is_link else Path.rmdir)(corpus.root / "data/b")
    assert corpus.source(partition_by_folder=True).rows("text") == ["a", "c"]
