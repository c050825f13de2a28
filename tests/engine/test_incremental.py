import os
import shutil

import pytest

from data_assets import open_store
from data_assets.errors import UserError
from data_assets.graph import open_project
from data_assets.store.refs import Node
from tests.support.text import code, prose
from tests.support.workspace import Workspace, work_done


def versions(workspace):
    return {name: state.manifest.id for name, state in workspace.states().items()}


def test_a_second_build_does_nothing_even_after_a_touch(small):
    small.build()
    os.utime(small.root / "code/a.jsonl")
    assert not any(outcome.cost for outcome in small.build().values())


TRANSFORMER = {"model": "transformer", "size": "tiny", "dim": 16, "layers": 1, "window": 16, "steps": 2}


@pytest.mark.parametrize("entropy", [{}, pytest.param(TRANSFORMER, marks=pytest.mark.slow)])
def test_an_edit_redoes_only_that_files_chunk_in_every_stage(small, entropy):
    small.configure(entropy=entropy)
    for name in "bc":
        small.write(f"prose/{name}.jsonl", prose(3500, seed=name))  # Large enough to be a chunk of its own.
    small.build()
    small.write("prose/b.jsonl", prose(3500, seed=9))
    assert small.states()["raw[prose]"].reason == "changed: b.jsonl"
    working = [asset for asset in small.project.assets if not small.project.is_fitted(asset)]
    expected = {f"{asset}[prose]": 1 for asset in working if asset not in ("raw", "selection")}
    assert work_done(small.build()) == expected


def test_an_edit_that_keeps_size_and_time_is_noticed(small, monkeypatch):
    monkeypatch.setattr("data_assets.store.fingerprints._STABLE_NS", 0)
    path = small.write("prose/b.jsonl", ["first"])
    small.build("chunks")
    before = path.stat()
    small.write("prose/b.jsonl", ["other"])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    small.build("chunks")
    assert small.column("SELECT text FROM documents WHERE source_file = 'b.jsonl'") == ["other"]


def test_a_removed_file_and_a_removed_source_leave_every_view(small):
    extra = small.write("prose/b.jsonl", prose(5, seed=1))
    small.build()
    extra.unlink()
    small.configure(sources={"prose": {"path": "prose"}}).build()
    ids = sorted(small.column("SELECT id FROM documents"))
    assert len(ids) == 80
    for view in ("shards", "byte_shards", "entropies", "patches"):
        assert sorted(small.column(f"SELECT id FROM {view}")) == ids


def test_equal_inputs_give_equal_manifests_whatever_the_place_and_the_workers(small, tmp_path_factory):
    twin = Workspace(tmp_path_factory.mktemp("twin"))
    shutil.copytree(small.root, twin.root, dirs_exist_ok=True)
    small.build()
    twin.configure(**small.config, compute={"workers": 3}).build(processes=True)
    assert versions(twin) == versions(small)


def test_a_moved_store_is_fresh_and_readable(small):
    small.build("shards")
    moved = (small.root / "store").rename(small.root / "it's [moved] a=b*")
    assert not work_done(small.configure(store=moved.name).build("shards"))
    assert open_store(moved).sql("SELECT count(*) FROM documents JOIN shards USING (id)")[0][0].as_py() == 140


def test_new_data_never_refits_but_settings_and_retrain_do(small):
    def version():
        return small.states()["tokenizer/bpe"].manifest.data_version

    small.build("shards")
    first = version()
    small.write("code/b.jsonl", ["zebra quagga " * 500])
    assert "tokenizer/bpe" not in work_done(small.build("shards"))
    small.configure(tokenizers={"bpe": {"vocab_size": 300}}).build("shards")
    assert version() != first
    assert "tokenizer/bpe" not in work_done(small.configure(tokenizers={"bpe": {"vocab_size": 400}}).build("shards"))
    assert version() == first
    small.build("tokenizer", retrain=True)
    assert version() != first


def test_fitting_reads_every_partition_once_and_then_needs_none(small):
    assert "selection[prose]" in small.build("shards", partitions=["code"])
    small.write("prose/b.jsonl", prose(3))
    assert "selection[prose]" not in small.build("shards", partitions=["code"])


def test_shards_of_two_tokenizers_are_never_served_together(small):
    small.build("shards")
    small.configure(tokenizers={"bpe": {"vocab_size": 300}}).build("shards", partitions=["code"])
    with pytest.raises(UserError, match="different versions of tokenizer/bpe"):
        small.sql("SELECT count(*) FROM shards")


def test_a_failed_check_displaces_nothing_and_feeds_nothing(small):
    small.build("shards")
    small.write("code/b.jsonl", b"not json\n" * 10 + b'{"text": "late"}\n')
    for _ in range(2):
        outcomes = small.try_build("shards")
        assert "few_rejects" in outcomes["chunks[code]"].state.reason
        assert str(outcomes["shards/bpe[code]"].blocked_by) == "chunks[code]"
    assert small.column("SELECT count(*) FROM documents WHERE partition = 'code'") == [60]
    assert small.column("SELECT count(*) FROM rejects", failed=True) == [10]
    assert small.column("SELECT name FROM checks WHERE blocking AND NOT passed") == ["few_rejects"]
    small.write("code/b.jsonl", code(1))
    small.build("shards")
    assert small.column("SELECT count(*) FROM shards WHERE partition = 'code'") == [61]


def test_a_store_is_not_laid_over_other_files(small):
    with pytest.raises(UserError, match="already holds other files"):
        small.configure(store="prose").build()


def test_a_second_config_is_refused_the_store_of_the_first(small):
    small.build("chunks")
    other = small.write("other.yaml", "sources: {other: {path: prose}}")
    with pytest.raises(UserError, match=r"is the store of .*data_assets.yaml"):
        open_project(other)
    small.file.rename(small.root / "renamed.yaml")
    assert open_project(small.root / "renamed.yaml").store.exists()


def test_a_source_stays_served_while_its_successor_fails(small):
    small.build("chunks")
    small.configure(sources={"prose": {"path": "prose"}, "python": {"path": "mistyped"}}).try_build("chunks")
    assert set(small.column("SELECT partition FROM documents")) == {"code", "prose"}
    small.configure(sources={"prose": {"path": "prose"}, "python": {"path": "code"}}).build("chunks")
    assert set(small.column("SELECT partition FROM documents")) == {"python", "prose"}


def test_no_work_is_done_on_an_altered_file(small):
    small.build("patcher")
    store = small.store
    path = store.objects.path(store.current(Node("byte_shards", "code")).parts[0].files["byte_shards"])
    path.write_bytes(path.read_bytes().replace(b"return", b"RETURN"))
    assert "has been altered" in small.try_build("patches")["entropies[code]"].state.reason
    assert work_done(small.build("patches")) == {"byte_shards[code]": 1, "entropies[code]": 1, "patches[code]": 1}


@pytest.mark.slow
def test_a_change_in_the_150th_of_200_partitions_is_noticed(workspace):
    for number in range(1, 201):
        workspace.write(f"p{number}.jsonl", prose(2, seed=number))
    sources = {f"p{number}": {"path": f"p{number}.jsonl"} for number in range(1, 201)}
    workspace.configure(sources=sources, tokenizers={"bpe": {"vocab_size": 300}}).build("shards")
    workspace.write("p150.jsonl", prose(2, seed=0))
    assert "raw[p150] outdated" in workspace.run("status").stdout
    assert work_done(workspace.build("shards")) == {"chunks[p150]": 1, "shards/bpe[p150]": 1}
