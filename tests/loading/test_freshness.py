import shutil
from functools import partial

from data_assets.graph import changes_since
from data_assets.loading.freshness import outdated
from data_assets.store.snapshots import served
from tests.support.text import prose
from tests.support.workspace import work_done


def said(workspace, *, config=True, whole=True):
    store = workspace.store
    return outdated(
        store, partial(changes_since, workspace.file) if config else None, served(store, "byte_shards"), whole=whole
    )


def test_a_changed_source_is_noticed_through_the_config_and_a_changed_input_through_refs(small):
    small.build("byte_shards")
    assert said(small) is None
    small.write("prose/b.jsonl", prose(3, seed=9))
    assert "b.jsonl" in said(small)
    assert said(small, config=False) is None
    small.build("selection")
    assert "selection[prose] has changed" in said(small, config=False)
    small.build("byte_shards")
    assert said(small) is None


def test_a_partition_left_unbuilt_is_named_only_to_those_who_asked_for_all(small):
    small.build("byte_shards", partitions=["code"])
    assert "prose" in said(small)
    assert said(small, whole=False) is None
    small.build("raw")
    assert "not built for prose" in said(small, config=False)


def test_sources_that_are_not_on_this_machine_do_not_outdate_the_store(small):
    small.build("byte_shards")
    shutil.rmtree(small.root / "prose")
    assert said(small) is None
    small.write("code/b.jsonl", prose(3, seed=9))
    assert "b.jsonl" in said(small)


def test_a_build_that_could_not_read_its_source_is_told_of_until_one_can(small):
    small.build("byte_shards")
    (small.root / "prose").rename(small.root / "moved")
    small.try_build("byte_shards")
    assert "the last build of raw[prose] failed" in said(small, config=False)
    (small.root / "moved").rename(small.root / "prose")
    assert not work_done(small.build("byte_shards"))
    assert said(small) is None


def test_a_new_tokenizer_that_cannot_be_found_outdates_the_old_one(small):
    small.build("shards")
    store = small.configure(tokenizers={"bpe": {"pretrained": "./absent"}}).store
    assert "absent is not a folder" in outdated(store, partial(changes_since, small.file), served(store, "shards/bpe"))
