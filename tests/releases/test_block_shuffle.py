import json
from collections import Counter
from itertools import islice

import numpy as np
import pytest
import torch

from data_assets import open_store
from data_assets.errors import UserError
from data_assets.loading.lane_schedule import LaneSchedule, own_samples
from tests.support.loading import KINDS, loader_of, rows_of, samples_of

pytestmark = pytest.mark.usefixtures("small_blocks")

CODE = "split = 'train' AND partition = 'code'"


def pairs_in(batches):
    """Each input with its target, which no way of cutting rows changes."""
    codes = [(batch["inputs"] * 1000 + batch["targets"])[batch["targets"] >= 0].numpy() for batch in batches]
    return np.bincount(np.concatenate(codes), minlength=400_000)


def stored_pairs(corpus, where="split = 'train'"):
    eos = corpus.store.manifests.read(corpus.store.refs.all("tokenizer").popitem()[1].current).report["eos_id"]
    documents = corpus.column(f"SELECT input_ids FROM shards WHERE {where}")
    ended = (np.array(ids if ids[-1] == eos else [*ids, eos]) for ids in documents)
    return np.bincount(np.concatenate([ids[:-1] * 1000 + ids[1:] for ids in ended]), minlength=400_000)


@pytest.mark.parametrize("split", ["train", "validation"])
def test_an_epoch_has_every_token_once_in_an_order_of_its_seed(corpus, split):
    loaders = [corpus.open().token_batches(100, shuffle="block", split=split, seed=seed) for seed in (0, 1)]
    assert (pairs_in(loaders[0]) == stored_pairs(corpus, f"split = '{split}'")).all()
    assert samples_of(loaders[0]) != samples_of(loaders[1])


@pytest.mark.parametrize("seed", range(4))
def test_the_schedule_keeps_to_the_shares_and_counts_as_one_would_from_the_start(seed):
    rng = np.random.default_rng(seed)
    shares, first = rng.integers(1, 1000, 1 + 13 * seed) ** 2, int(rng.integers(1000))
    lanes = rng.choice([1, 3, 16, 64], len(shares))
    schedule, samples = LaneSchedule(shares.tolist(), lanes.tolist(), first), np.arange(first, first + 10_000)
    by_lane, by_stream = Counter(), Counter()
    for stream, lane, in_lane, in_stream in schedule.turns(samples).T.tolist():
        assert (in_lane, in_stream) == (by_lane[stream, lane], by_stream[stream])
        by_lane[stream, lane] += 1
        by_stream[stream] += 1
    for stream, count in enumerate(lanes):
        own = [by_lane[stream, lane] for lane in range(count)]
        assert schedule.taken(stream, first + 10_000).tolist() == schedule.taken_of(stream, sum(own)).tolist() == own
        assert abs(sum(own) - 10_000 * shares[stream] / shares.sum()) < 16
    for rank in range(4):
        streams, own, *_ = schedule.turns(own_samples(first, 32, 100, rank, 4).ravel())
        assert (own * 4 // lanes[streams] == rank)[lanes[streams] >= 16].all()


@pytest.mark.parametrize("options", [{"weights": {"code": 1, "prose": 1}}, {"mixture": "mix"}])
def test_a_rank_that_has_no_row_of_the_last_step_gives_a_masked_batch(corpus, options):
    def last_batch(**sharding):
        loader = corpus.open().token_batches(64, 1, shuffle="block", partition_ids=True, **options, **sharding)
        loader.load_state_dict(loader.state_dict() | {"sample": rows - 1})
        (batch,) = loader
        return batch

    rows = len(corpus.open().token_batches(64, 1, **options))
    first, second = (last_batch(rank=rank, world_size=2) for rank in range(2))
    assert torch.equal(first["targets"], last_batch()["targets"]) and (first["targets"] >= 0).any()
    assert (second["targets"] == -100).all() and second["partition_ids"].tolist() == [-1]


def test_a_mixture_lets_go_of_the_blocks_of_a_partition_that_it_has_done_with(corpus, tmp_path):
    store = open_store(f"file://{corpus.root}/copy", cache_dir=tmp_path, cache_gb=2e-4)
    loader = store.token_batches(16, 8, mixture="mix")
    documents = loader._samples.documents
    for _ in loader:
        pass
    assert documents._holders and all(block.start in documents.partitions["prose"] for block in documents._holders)


def test_with_weights_a_partition_is_used_up_before_it_starts_again(corpus):
    given = {"shuffle": "block", "weights": {"code": 9, "prose": 1}, "partition_ids": True}
    batches, once = list(corpus.open().token_batches(100, 64, **given)), stored_pairs(corpus, CODE)
    code = {name: torch.cat([b[name][b["partition_ids"] == 0] for b in batches]) for name in ("inputs", "targets")}
    rows = len(corpus.open().token_batches(100, 1, partitions="code"))
    for cycle in range(2):
        assert (pairs_in([{name: each[cycle * rows :][:rows] for name, each in code.items()}]) == once).all()


@pytest.mark.parametrize("kind", ["document_batches", "examples"])
@pytest.mark.slow
def test_documents_are_those_of_the_full_shuffle(corpus, kind):
    blocks, full = (samples_of(loader_of(corpus.open(), kind, 64, shuffle=each)) for each in ("block", "full"))
    assert blocks != full and Counter(blocks) == Counter(full)


@pytest.mark.slow
def test_patches_cover_the_bytes_of_the_full_shuffle(corpus):
    loaders = (corpus.open().patch_batches(512, shuffle=each) for each in ("block", "full"))
    blocks, full = (sum(np.bincount(b["y"][b["mask"]], minlength=260) for b in loader) for loader in loaders)
    assert (blocks == full).all()


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *((kind, {}) for kind in KINDS),
        ("token_batches", {"weights": {"code": 1, "prose": 2}}),
        ("token_batches", {"mixture": "mix"}),
    ],
)
@pytest.mark.slow
def test_a_state_resumes_on_other_ranks(corpus, kind, options):
    def ranks(batch_size, world_size):
        given = options | {"shuffle": "block", "world_size": world_size}
        return [loader_of(corpus.open(), kind, batch_size, rank=rank, **given) for rank in range(world_size)]

    size = 1 if kind == "examples" else 4
    (alone,), before, after = ranks(size, 1), ranks(size, 2), ranks(size, 3)
    expected = samples_of(islice(alone, 10 + 12))
    seen = [row for loader in before for row in samples_of(islice(loader, 5))]
    assert Counter(seen) == Counter(expected[: 10 * size])
    for loader in after:
        loader.load_state_dict(json.loads(json.dumps(before[1].state_dict())))
    assert Counter(row for loader in after for row in samples_of(islice(loader, 4))) == Counter(expected[10 * size :])
    with pytest.raises(UserError, match="shuffle='block', not 'full'"):
        loader_of(corpus.open(), kind, size, **options).load_state_dict(before[0].state_dict())


@pytest.mark.slow
def test_ranks_take_equally_many_steps_and_say_which_partition_each_row_is_from(corpus):
    given = {"shuffle": "block", "weights": {"code": 1, "prose": 2}, "partition_ids": True}
    ranks = [list(corpus.open().token_batches(256, 7, rank=rank, world_size=3, **given)) for rank in range(3)]

    def labelled(batches):
        pairs = (
            zip(rows_of({k: b[k] for k in ("inputs", "targets")}), b["partition_ids"].tolist(), strict=True)
            for b in batches
        )
        return Counter(pair for listed in pairs for pair in listed if pair[1] >= 0)

    assert len({len(batches) for batches in ranks}) == 1
    assert sum(map(labelled, ranks), Counter()) == labelled(corpus.open().token_batches(256, 8, **given))
    batches = [batch for own in ranks for batch in own]
    code = [{name: batch[name][batch["partition_ids"] == 0] for name in ("inputs", "targets")} for batch in batches]
    assert not pairs_in(code)[stored_pairs(corpus, "partition = 'code'") == 0].any()


@pytest.mark.slow
def test_a_mixture_meets_its_budget_and_repeats_nothing_across_phases_and_edits(small):
    from tests.support.text import prose

    small.write("prose/a.jsonl", [f"{number} {text}" for number, text in enumerate(prose(500))])

    def loader(*phases):
        small.configure(patches=False, mixtures={"mix": {"phases": [{"weights": {"prose": 1}} | p for p in phases]}})
        small.build()
        return small.open().token_batches(48, 1, mixture="mix", shuffle="block")

    first = loader({"tokens": 90_000})
    batches = list(islice(first, 101))
    once = stored_pairs(small, "partition = 'prose'")
    rest = int(once.sum()) + 500 - 101 * 48 - 1001  # To the end of the epoch.
    edited = loader({"tokens": 101 * 48}, {"tokens": 1001, "seq_len": 20}, {"tokens": rest, "seq_len": 16})
    edited.load_state_dict(first.state_dict())
    batches += list(edited)
    assert first._samples.streams[0].lanes > 1
    # The lanes do not end at quite the same moment: each may be a row of each phase early or late.
    assert np.abs(pairs_in(batches) - once).sum() <= first._samples.streams[0].lanes * (48 + 20 + 16)
