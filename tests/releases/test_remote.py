import pickle
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from itertools import count, islice

import pytest
from fsspec.implementations.local import LocalFileSystem
from torch.utils.data import DataLoader

from data_assets import open_store
from data_assets.errors import UserError
from data_assets.releases.push import push
from data_assets.store.cache import Cache
from tests.support.loading import KINDS, loader_of, samples_of
from tests.support.releasing import publish, size_of
from tests.support.text import prose
from tests.support.workspace import COMMAND

SHARDS = "SELECT sum(length) * 2 FROM shards"


@pytest.fixture
def remote(corpus, tmp_path):
    def opened(cache="cache", url=f"file://{corpus.root}/copy", **options):
        return open_store(url, cache_dir=tmp_path / cache, **options)

    return opened


@pytest.fixture
def fetched(monkeypatch):
    """The size of each answer."""
    sizes, cat_file, get_file = [], LocalFileSystem.cat_file, LocalFileSystem.get_file

    def counted(*arguments, **options):
        sizes.append(len(data := cat_file(*arguments, **options)))
        return data

    def counted_file(system, path, target):
        get_file(system, path, target)
        sizes.append(system.size(path))

    monkeypatch.setattr(LocalFileSystem, "cat_file", counted)
    monkeypatch.setattr(LocalFileSystem, "get_file", counted_file)
    return sizes


def shard_bytes(corpus):
    manifests = (corpus.store.manifests.read(ref.current) for ref in corpus.store.refs.all("shards/bpe").values())
    return sum(part.files["shards"].size for manifest in manifests for part in manifest.parts)


@pytest.mark.parametrize(
    ("kind", "options"),
    [*((kind, {}) for kind in KINDS), ("token_batches", {"mixture": "mix"}), ("examples", {"split": "validation"})],
)
def test_a_url_gives_what_the_block_shuffle_gives_locally(corpus, remote, kind, options):
    there = loader_of(remote(cache_gb=2e-4), kind, 64, **options)
    here = loader_of(corpus.open(), kind, 64, shuffle="block", **options)
    assert samples_of(islice(there, 200)) == samples_of(islice(here, 200))
    assert there.state_dict() == here.state_dict() | {"release": "v1"}


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.slow
def test_a_cache_with_room_is_filled_with_whole_files_after_the_first_batches(corpus, remote, fetched):
    assert samples_of(remote().token_batches(16, 64)) == samples_of(
        corpus.open().token_batches(16, 64, shuffle="block")
    )
    assert len(fetched) < 100


@pytest.mark.slow
def test_the_other_readers_work_through_the_cache(corpus, remote):
    there, here = remote(), corpus.open()
    assert there.sql(SHARDS) == here.sql(SHARDS)
    assert there.dataset()[-1] == here.dataset()[-1]
    assert there.patcher()("the river") == here.patcher()("the river")
    assert there.token_rows(32)[7]["input_ids"].tolist() == here.token_rows(32)[7]["input_ids"].tolist()
    assert samples_of(islice(there.patch_batches(64), 2)) == samples_of(
        islice(here.patch_batches(64, shuffle="block"), 2)
    )
    with pytest.raises(UserError, match="did you mean 'v1'"):
        remote(release="v11")
    with pytest.raises(UserError, match="holds no store that `data-assets push` wrote"):
        remote(url=f"file://{corpus.store.root}")


@pytest.mark.parametrize(
    "read",
    [
        lambda store: store.sql(SHARDS),
        lambda store: store.token_batches(shuffle="full"),
        lambda store: store.token_rows(),
        lambda store: store.token_rows(mixture="mix"),
        lambda store: store.dataset(),
    ],
)
def test_what_needs_more_than_the_cache_is_refused_before_a_shard_is_fetched(corpus, remote, tmp_path, read):
    with pytest.raises(UserError, match=r"needs .* GB of files at once.*Raise cache_gb"):
        read(remote(cache_gb=shard_bytes(corpus) * 0.9 / 1e9))
    assert not list((tmp_path / "cache").rglob("*.arrow"))


@pytest.mark.usefixtures("small_blocks")
def test_a_small_cache_is_never_exceeded_and_an_epoch_is_downloaded_once(corpus, remote, fetched, tmp_path):
    size = shard_bytes(corpus)
    for _ in remote(cache_gb=size / 10 / 1e9).token_batches(128, 64):
        assert size_of(tmp_path / "cache") <= size / 10
    assert size * 0.7 < sum(fetched) < size * 1.1


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("token_batches", {}),
        ("token_batches", {"weights": {"*": 1}}),
        ("token_batches", {"mixture": "mix"}),
        ("examples", {}),
    ],
)
@pytest.mark.slow
def test_each_machine_downloads_about_its_share(remote, tmp_path, kind, options):
    def downloaded(rank, world_size):
        store = remote(cache := f"machine-{rank}-of-{world_size}", cache_gb=1)
        list(loader_of(store, kind, 8, rank=rank, world_size=world_size, **options))
        return {path.name: path.stat().st_size for path in (tmp_path / cache).rglob("*.pages")}

    machines = [downloaded(rank, 4) for rank in range(4)]
    once = sum({name: size for machine in machines for name, size in machine.items()}.values())
    assert once > 100_000 and sum(sum(machine.values()) for machine in machines) < once * 1.5


@pytest.mark.usefixtures("small_blocks")
def test_a_resumed_loader_fetches_only_where_it_is(corpus, remote, fetched):
    state = corpus.open().token_batches(128, 2, shuffle="block").state_dict(batches_consumed=300)
    (loader := remote().token_batches(128, 2)).load_state_dict(state)
    next(iter(loader))
    assert sum(fetched) < shard_bytes(corpus) / 10


@pytest.mark.parametrize("kind", ["token_batches", "byte_batches", "patch_batches", "examples"])
def test_making_a_loader_fetches_nothing_for_each_file(remote, tmp_path, kind):
    loader_of(remote(), kind)
    assert {path.suffix for path in (tmp_path / "cache/downloads").iterdir() if path.is_file()} == {".manifests"}


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.filterwarnings("ignore:mixture/mix has changed")
@pytest.mark.slow
def test_a_pushed_mixture_goes_on_in_a_later_release_with_new_data_and_an_edit(small, remote):
    def release(name, *phases):
        small.configure(patches=False, mixtures={"mix": {"phases": list(phases)}})
        small.build()
        publish(small, name, small.root / "copy", "mixture")
        return remote(name, f"file://{small.root}/copy", release=name)

    def loader(store, size=6, **options):
        return store.token_batches(32, size, mixture="mix", shuffle="block", **options)

    small.write("prose/a.jsonl", prose(300))
    both, later = {"tokens": 6400, "weights": {"prose": 3, "code": 1}}, {"tokens": 3000, "weights": {"prose": 1}}
    first = loader(release("v1", both, later))
    expected = samples_of(loader(small.open()))
    assert samples_of(first) == expected and len(expected) == 200 + 94
    state = first.state_dict(batches_consumed=10)

    small.write("prose/b.jsonl", prose(50, seed=7))
    there = release("v2", both, later | {"tokens": 6400})
    ranks = [loader(there, 2, rank=rank, world_size=2) for rank in range(2)]
    for each in (*ranks, here := loader(small.open())):
        each.load_state_dict(state)
    rest = samples_of(here)
    assert len(rest) == 400 - 60 and rest[: 293 - 60] == expected[60:293]
    assert Counter(row for each in ranks for row in samples_of(each)) == Counter(rest)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.slow
def test_workers_and_copies_share_the_cache(corpus, remote, fetched):
    loader, expected = (
        remote().token_batches(128, 32),
        samples_of(corpus.open().token_batches(128, 32, shuffle="block")),
    )
    list(islice(loader, 2))  # So that threads are at work when the workers are forked.
    assert samples_of(DataLoader(loader, batch_size=None, num_workers=2, timeout=60)) == expected
    list(loader)
    fetched.clear()
    assert samples_of(pickle.loads(pickle.dumps(loader))) == expected and not fetched


def test_damage_is_fetched_again_if_it_is_in_the_cache_and_refused_if_it_is_at_the_url(corpus, remote, tmp_path):
    expected = samples_of(remote().token_batches(128, 32))
    for number, path in enumerate(path for path in (tmp_path / "cache/downloads").iterdir() if path.is_file()):
        path.write_bytes(path.read_bytes()[:: -1 if number % 2 else 2])
    assert samples_of(remote().token_batches(128, 32)) == expected

    copy = shutil.copytree(corpus.root / "copy", tmp_path / "damaged")
    for path in copy.rglob("*.arrow"):
        data = bytearray(path.read_bytes())
        data[len(data) // 2] ^= 1
        path.write_bytes(data)
    served = []
    with pytest.raises(UserError, match="is missing or damaged"):
        served.extend(remote("other", f"file://{copy}").token_batches(128, 32))
    assert samples_of(served) == expected[: 32 * len(served)]


def test_the_cache_evicts_the_oldest_entry_that_is_not_in_use_and_no_other_file(tmp_path):
    cache, filled = Cache(tmp_path, 3100), []
    (tmp_path / "mine.txt").write_text("mine")

    def get(name):
        time.sleep(0.01)
        return cache.get(name * 32, 1000, ".x", lambda path: filled.append(name), lambda pin: True)

    held = [get("a")]
    for name in "bcbd":
        get(name)
    assert sorted(path.name[0] for path in tmp_path.glob("*.x")) == ["a", "b", "d"] and filled == list("abcd")
    held += [get("b"), get("d")]
    assert get("e") is None and (tmp_path / "mine.txt").exists()


@pytest.mark.slow
def test_s3_is_read_through_throttling_broken_connections_and_altered_bytes(corpus, remote, s3):
    rng, faults = random.Random(0), Counter()

    def fault(method, path):
        kinds = ["throttle", "break", "alter"] if method == "GET" and "/objects/" in path else ["throttle"]
        kind = rng.choice(kinds) if rng.random() < 0.12 else None
        faults[kind] += 1
        return kind

    s3.fault = fault
    push(corpus.store, "v1", s3.url, ["shards"], storage_options=s3.options)
    store = remote(url=s3.url, release="v1", storage_options=s3.options)
    expected = samples_of(corpus.open().token_batches(128, 32, shuffle="block"))
    for number in range(3):
        assert samples_of(remote(str(number), s3.url, storage_options=s3.options).token_batches(128, 32)) == expected
    assert len(faults) == 4
    s3.fault = lambda *_: None
    for context in ("fork", "spawn"):
        loader = remote(context, s3.url, storage_options=s3.options).token_batches(128, 32)
        workers = DataLoader(loader, batch_size=None, num_workers=1, multiprocessing_context=context, timeout=90)
        assert samples_of(workers) == expected
    assert store.tokenizer().encode("the river") == corpus.open().tokenizer().encode("the river")
    with pytest.raises(UserError, match="bucket of s3://absent/x does not exist"):
        push(corpus.store, "v1", "s3://absent/x", storage_options=s3.options)


def kill_at(s3, request, command):
    """Run the command, and kill it while the server has that request in hand."""
    numbers, started = count(1), threading.Event()
    s3.fault = lambda *_: (next(numbers) == request and started.wait() and process.kill()) or None
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    started.set()
    assert process.wait(120) == -signal.SIGKILL
    s3.fault = lambda *_: None


@pytest.mark.slow
def test_a_killed_push_shows_nothing_and_a_killed_reader_leaves_nothing_that_is_served(corpus, remote, s3, tmp_path):
    rng, pushing = random.Random(1), [*COMMAND, "push", "v1", s3.url, "-c", str(corpus.file)]
    for _ in range(4):
        kill_at(s3, rng.randint(8, 24), pushing)
        with pytest.raises(UserError, match=r"no release|holds no store"):
            remote(url=s3.url, release="v1", storage_options=s3.options)
    assert "was there already" in subprocess.run(pushing, check=True, capture_output=True, text=True).stdout
    query = "SELECT id, text, input_ids FROM kept JOIN shards USING (id) ORDER BY id"
    assert remote("sql", s3.url, storage_options=s3.options).sql(query).to_pylist() == corpus.sql(query)

    opening = f"open_store({s3.url!r}, cache_dir={str(tmp_path / 'cache')!r}, cache_gb=2e-4)"
    for _ in range(3):
        reading = f"from data_assets import open_store; list({opening}.token_batches(128, 32, epochs=5))"
        kill_at(s3, rng.randint(5, 30), [sys.executable, "-c", reading])
        assert size_of(tmp_path / "cache") <= 2e5
    survivor = remote(url=s3.url, cache_gb=2e-4, storage_options=s3.options).token_batches(128, 32)
    assert samples_of(survivor) == samples_of(corpus.open().token_batches(128, 32, shuffle="block"))
