import json
import shutil
import warnings

import pytest
import yaml

from data_assets import open_store
from data_assets.errors import UserError
from data_assets.store.credentials import without_secrets
from data_assets.store.objects import Objects
from tests.support.loading import samples_of
from tests.support.releasing import command, publish
from tests.support.text import code, prose


@pytest.fixture
def released(small):
    small.configure(patches=False).build()
    command(small.file, "release", "v1")
    return small


def change(workspace):
    workspace.write("prose/a.jsonl", prose(70, seed=9))
    workspace.build()


def test_a_release_outlives_builds_and_gc_until_it_is_deleted(released):
    query, batches = "SELECT id, text FROM kept ORDER BY id", samples_of(released.open().token_batches(32))
    rows = released.sql(query)
    change(released)
    command(released.file, "gc", "--keep-days", "0")

    assert json.loads(command(released.file, "sql", query, "--json", "--release", "v1")) == rows != released.sql(query)
    with warnings.catch_warnings(action="error"):
        assert samples_of(open_store(released.file, release="v1").token_batches(32)) == batches
    gone = next(row for row in rows if row["id"].endswith("-80"))
    assert "kept" in command(released.file, "show", gone["id"], "--release", "v1")
    command(released.file, "export", "parquet", released.root / "out", "--release", "v1")
    assert json.loads((released.root / "out/data_assets_export.json").read_text())["documents"] == {"train": 140}
    assert "v1" in command(released.file, "release")

    before = len(list(released.store.objects.paths()))
    command(released.file, "release", "v1", "--delete")
    command(released.file, "gc", "--keep-days", "0")
    assert len(list(released.store.objects.paths())) < before
    with pytest.raises(UserError, match="there is no release 'v1'"):
        open_store(released.file, release="v1")


def test_a_release_is_refused_unless_its_name_is_new_and_the_build_is_current(released):
    for name, message in {"v1": "cannot change", "V1": "cannot change", "../v2": "cannot name a release"}.items():
        with pytest.raises(UserError, match=message):
            command(released.file, "release", name)
    released.write("prose/b.jsonl", "not JSON\n" * 50)
    with pytest.raises(UserError, match=r"raw\[prose\] is outdated"):
        command(released.file, "release", "v2")
    released.try_build()
    with pytest.raises(UserError, match=r"chunks\[prose\] is failed"):
        command(released.file, "release", "v2")
    released.configure(sources={"code": released.config["sources"]["code"]})
    with pytest.raises(UserError, match="is no longer in the config"):
        command(released.file, "release", "v2")
    assert released.store.releases.names() == ["v1"]


def test_an_asset_may_be_unbuilt_but_not_half_built(small):
    small.build("selection", partitions=["code"])
    with pytest.raises(UserError, match=r"\[prose\] is missing"):
        command(small.file, "release", "v1")
    small.build("selection")
    command(small.file, "release", "v1")
    assert yaml.safe_load(small.store.releases.get("v1").config) == small.config


def test_credentials_are_left_out_of_a_config():
    source = {"path": "https://me:hunter2@example.org/a.jsonl?sig=hunter2", "storage_options": {"secret": "hunter2"}}
    step = {"with": {"api_key": "hunter2", "headers": {"Authorization": "hunter2"}, "max_tokens": 5, "tokenizer": "t"}}
    clean = without_secrets({"sources": {"key": source}, "steps": {"judge": step}})
    assert "hunter2" not in json.dumps(clean)
    assert clean["sources"] == {"key": {"path": "https://example.org/a.jsonl"}}
    assert clean["steps"]["judge"]["with"].items() >= {"max_tokens": 5, "tokenizer": "t"}.items()


@pytest.mark.filterwarnings("ignore::data_assets.loading.freshness.OutdatedWarning")
@pytest.mark.slow
def test_a_state_names_its_release_and_goes_on_with_it(released):
    loader = open_store(released.file, release="v1").token_batches(32)
    batches = iter(loader)
    next(batches), next(batches)
    state, rest = json.loads(json.dumps(loader.state_dict())), samples_of(batches)
    assert state["release"] == "v1" and "release" not in released.open().token_batches(32).state_dict()
    command(released.file, "push", "v1", copy := released.root / "copy")
    change(released)
    publish(released, "v2", copy)
    for location in (released.file, copy, f"file://{copy}"):
        resumed = open_store(location, release="v2", cache_dir=released.root / "cache").token_batches(
            32, shuffle="full"
        )
        resumed.load_state_dict(state)
        assert resumed.state_dict()["release"] == "v1"
        assert samples_of(resumed) == rest


def test_diff_counts_documents_by_id_and_reads_only_the_chunks_that_differ(released, monkeypatch):
    texts = prose(80)
    released.write("prose/a.jsonl", ["Another first text.", *texts[1:78]])
    released.write("new/a.jsonl", code(7, seed=3))
    sources = {"prose": {"path": "prose", "selection": {"where": "source_row <> 5"}}, "new": {"path": "new"}}
    released.configure(sources=released.config["sources"] | sources).build()
    tokens = "SELECT sum(length) FROM shards WHERE partition = 'prose'"
    old, new = (open_store(released.file, release=name).sql(tokens)[0][0].as_py() for name in ("v1", None))

    opened, present = [], Objects.present
    monkeypatch.setattr(Objects, "present", lambda self, file: opened.append(file) or present(self, file))
    rows = {row["partition"]: row for row in json.loads(command(released.file, "diff", "v1", "--json"))}
    counts = {name: (row["added"], row["removed"], row["changed"]) for name, row in rows.items()}
    assert counts == {"code": (0, 0, 0), "new": (7, 0, 0), "prose": (0, 3, 1)}
    assert rows["prose"]["removed_by"] == {"(source)": 2, "selection": 1}
    assert [each.rpartition("-")[2] for each in rows["prose"]["examples"]["changed"]] == ["1"]
    assert rows["prose"]["tokens"] == {"bpe": {"before": old, "after": new}}
    assert {(each["asset"], each["setting"]) for each in rows["prose"]["settings"]} == {
        ("raw", "files"),
        ("selection", "where"),
    }
    unchanged = next(ref for node, ref in released.store.refs.all("chunks").items() if node.partition == "code")
    assert opened and not set(opened) & set(released.store.manifests.read(unchanged.current).files)

    command(released.file, "release", "v2")
    assert "1 by selection" in command(released.store.root, "diff", "v1", "v2")
    assert "the same" in command(released.file, "diff", "v2")


def test_a_copied_store_is_read_and_verified_with_no_config_and_no_write_access(released, tmp_path, monkeypatch):
    change(released)
    copy = shutil.copytree(released.store.root, tmp_path / "elsewhere/store")

    def refuse(*_, **__):
        raise OSError(30, "Read-only file system")

    monkeypatch.setattr("data_assets.store.layout.locked", refuse)
    monkeypatch.setattr(Objects, "mark", refuse)
    assert {row["state"] for row in json.loads(command(copy, "status", "--json"))} == {"served"}
    assert "shards/bpe" in command(copy, "status") and "intact" in command(copy, "verify")

    old = released.store.at("v1")
    file = old.manifests.read(old.refs.all("shards/bpe").popitem()[1].current).parts[0].files["shards"]
    path = copy / old.objects.path(file).relative_to(old.root)
    path.write_bytes(path.read_bytes()[::-1])
    with pytest.raises(UserError, match="1 of the store's files"):
        command(copy, "verify")
