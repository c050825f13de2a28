import subprocess

import pytest
from msgspec.structs import replace

from data_assets.store.maintenance import collect_garbage, verify
from data_assets.store.refs import Node
from data_assets.store.snapshots import Lease
from tests.support.namespace import NoNamespaceError, namespace
from tests.support.text import prose
from tests.support.workspace import COMMAND, work_done

SHARDS = Node("shards/bpe", "prose")


def supersede(workspace):
    """Build, change the prose and build again. Returns the first shards manifest."""
    workspace.build("shards")
    old = workspace.store.current(SHARDS)
    workspace.write("prose/a.jsonl", prose(75, seed=5))
    workspace.build("shards")
    return old


def is_whole(store, manifest):
    lineage = store.manifests.lineage(store.manifests.read(manifest.id)).values()
    return all(store.objects.holds(file) for each in lineage for file in each.files)


def test_recent_versions_are_spared_and_older_ones_go(small):
    old = supersede(small)
    collect_garbage(small.store, 30)
    assert is_whole(small.store, old)
    listed = collect_garbage(small.store, 0, dry_run=True)
    assert is_whole(small.store, old)
    assert collect_garbage(small.store, 0) == listed
    assert not any(map(small.store.objects.holds, old.files))
    assert verify(small.store)[1] == []
    assert not work_done(small.build("shards"))
    small.write("prose/b.jsonl", prose(4000, seed=6))
    assert work_done(small.build("shards")) == {"chunks[prose]": 1, "shards/bpe[prose]": 1}


def test_what_a_reader_has_open_is_spared(small):
    old = supersede(small)
    lease = Lease([small.store.manifests.path(old.id)])
    small.store.manifests.write(replace(old, id=""))  # As a build does that arrives at the same manifest again.
    collect_garbage(small.store, 0)
    assert is_whole(small.store, old)
    del lease
    collect_garbage(small.store, 0)
    assert not small.store.manifests.path(old.id).exists()


def test_every_tokenizer_ever_fitted_is_spared(small):
    small.build("tokenizer")
    small.configure(tokenizers={"other": {"vocab_size": 300}}).build("tokenizer")
    collect_garbage(small.store, 0)
    assert not work_done(small.configure(tokenizers={"bpe": {"vocab_size": 400}}).build("tokenizer"))


def test_the_finished_work_of_a_stopped_build_is_spared(small):
    small.build("chunks")
    for ref in small.store.refs.folder.rglob("*.json"):
        ref.unlink()
    collect_garbage(small.store, 30)
    assert not work_done(small.build("chunks"))


def test_files_of_other_makers_are_left_alone(small):
    supersede(small)
    names = ["notes.txt", "objects/ab/notes.txt", "objects/mine.arrow", "manifests/mine.json", "scratch/mine"]
    foreign = [small.write(f"store/{name}", "mine") for name in names]
    outside = small.write("outside/precious", "mine")
    (small.store.scratch / "tmpabcd1234").symlink_to(outside.parent)
    assert collect_garbage(small.store, 0).paths
    assert all(path.exists() for path in [*foreign, outside])


def test_gc_waits_for_a_running_build(small):
    old = supersede(small)
    with small.store.writing():
        gc = subprocess.Popen([*COMMAND, "gc", "--keep-days=0"], cwd=small.root, stderr=subprocess.PIPE, text=True)
        assert "Waiting for a running build" in gc.stderr.readline()
        assert is_whole(small.store, old)
    gc.communicate(timeout=60)
    assert gc.returncode == 0
    assert not any(map(small.store.objects.holds, old.files))


def test_gc_makes_room_on_a_full_disk(small):
    old, store = supersede(small), small.store.root
    script = """
        mv "$0" spare; mkdir "$0"; mount -t tmpfs -o size=8m none "$0"; cp -a spare/. "$0"; rm -r spare
        cat /dev/zero > "$0/filler" || "$@"
        cp -a "$0" spare; umount "$0"; rmdir "$0"; mv spare "$0"
    """
    try:
        with namespace() as enter:
            command = [*enter, "sh", "-ec", f"cd '{small.root}'; {script}", store, *COMMAND, "gc", "--keep-days=0"]
            result = subprocess.run(command, capture_output=True, text=True)
    except NoNamespaceError as error:
        pytest.skip(str(error))
    assert "No space left" in result.stderr and result.returncode == 0, result.stderr
    assert not any(map(small.store.objects.holds, old.files))
    assert verify(small.store)[1] == []
