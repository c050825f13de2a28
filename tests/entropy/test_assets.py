import shutil
import subprocess
import sys
import time

import numpy as np
import pytest

from data_assets import open_store
from data_assets.engine.fitting import files_of, plan_sample, read_sample
from data_assets.engine.work import Task, Unit
from data_assets.errors import UserError
from data_assets.loading.patcher import load_patcher
from tests.entropy.oracles import ODD_DOCUMENTS, patches_of
from tests.support.text import code, prose
from tests.support.workspace import Workspace, work_done

TRANSFORMER = {"model": "transformer", "size": "tiny", "dim": 32, "layers": 1, "steps": 6, "batch_size": 2}
JOINED = "FROM documents JOIN patches USING (id)"


def mean_sizes(workspace):
    query = "SELECT partition, avg(size) AS mean FROM (SELECT partition, unnest(patch_lengths) AS size FROM patches)"
    return {row["partition"]: row["mean"] for row in workspace.sql(f"{query} GROUP BY ROLLUP (partition)")}


def report(workspace, asset):
    return workspace.states()[asset].manifest.report


@pytest.mark.parametrize(
    "patches",
    [
        {},
        {"monotonicity": True, "include_next_token": True, "per_partition": True},
        {"threshold": 0.9, "threshold_add": 0.1, "max_patch_length": 5},
        {"mode": "space"},
        {"mode": "static", "size": 3},
        {"mode": "bpe"},
    ],
    ids=str,
)
def test_new_text_is_patched_as_the_stored_text_was(small, patches):
    small.write("prose/odd.jsonl", ODD_DOCUMENTS)
    small.configure(patches=patches).build("patches")
    patcher, rows = load_patcher(small.store, "prose"), small.sql(f"{JOINED} WHERE documents.partition = 'prose'")
    assert len(rows) == 80 + len(ODD_DOCUMENTS)
    together = patcher.batch([row["text"] for row in rows])
    for row, lengths in zip(rows, together, strict=True):
        assert patcher(row["text"]) == lengths.tolist() == row["patch_lengths"]
        if patcher.rule.mode != "bpe":
            entropies = patcher.entropies(row["text"]) if patcher.rule.mode == "entropy" else ()
            assert patches_of(patcher.rule, row["text"].encode(), entropies) == row["patch_lengths"]
            stream, ends = patcher.incremental(), np.cumsum(lengths)
            starts = [False, stream.starts_patch, *map(stream.push, row["text"].encode())]
            assert np.flatnonzero(starts).tolist() == ends[ends < len(starts)].tolist()
    assert patcher.batch([]) == []


def test_bpe_patches_are_the_tokenizers_tokens(small):
    small.configure(patches={"mode": "bpe"}).build()
    tokenizer = small.store.objects.path(small.states()["tokenizer/bpe"].manifest.files[0])
    from tokenizers import Tokenizer

    reference = Tokenizer.from_file(str(tokenizer / "tokenizer.json"))
    for row in small.sql(JOINED):
        tokens = reference.encode(row["text"], add_special_tokens=False).tokens
        assert row["patch_lengths"] == [1, *map(len, tokens), 1]


def test_one_threshold_or_one_each_meets_the_target(small):
    small.write("code/a.jsonl", code(300))
    small.write("prose/a.jsonl", prose(900))
    small.configure(patches={"target_size": 8}).build("patches")
    common = mean_sizes(small)
    assert common[None] == pytest.approx(8, rel=0.05)
    assert common["code"] != pytest.approx(8, rel=0.05)
    work = work_done(small.configure(patches={"target_size": 8, "per_partition": True}).build("patches"))
    assert set(work) == {"patcher", "patches[code]", "patches[prose]"}
    assert list(mean_sizes(small).values()) == pytest.approx([8] * 3, rel=0.05)
    with pytest.raises(UserError, match="did you mean 'code'"):
        load_patcher(small.store, "cod")


def test_modes_without_entropies_have_no_model_and_going_back_scores_nothing(small):
    small.build("patches")
    assert not any("entrop" in name for name in small.configure(patches={"mode": "space"}).build())
    assert not work_done(small.configure(patches={}).build("patches"))


def test_patches_are_the_same_without_stored_entropies_and_nothing_is_refitted(small):
    small.write("prose/odd.jsonl", ODD_DOCUMENTS)
    small.build("patches")
    expected = small.sql("FROM patches ORDER BY id")
    outcomes = small.configure(entropy={"store_entropies": False}).build("patches")
    assert set(work_done(outcomes)) == {"patches[code]", "patches[prose]"}
    assert not any("entropies" in name for name in small.states())
    assert small.sql("FROM patches ORDER BY id") == expected
    record = next(iter(small.open().examples()))
    assert record["entropies"] is None
    assert small.open().patcher()(record["text"]) == record["patch_lengths"].tolist()
    with pytest.raises(UserError, match="needs model: ngram"):
        small.configure(entropy=TRANSFORMER | {"store_entropies": False}).build("patches")


def test_a_threshold_follows_its_model_but_not_the_data(small):
    small.build("patches")
    small.write("code/b.jsonl", code(30, seed=5))
    assert not {"entropy_model", "patcher"} & set(work_done(small.build("patches")))
    before = load_patcher(small.store).rule
    small.build("entropy_model", retrain=True)
    assert "patcher" in work_done(small.build("patches", partitions=["code"]))
    assert load_patcher(small.store).rule == before != load_patcher(small.store, "code").rule


@pytest.mark.parametrize("texts", [["a"], ["", "ab"], ["one", "two", "three", "four", "five"]])
@pytest.mark.parametrize("entropy", [{}, TRANSFORMER], ids=["ngram", "transformer"])
def test_a_few_tiny_documents_build_and_an_unreachable_target_says_so(workspace, texts, entropy):
    workspace.write("a.jsonl", texts)
    workspace.configure(sources={"a": {"path": "a.jsonl"}}, entropy=entropy).build("patches")
    assert workspace.column("SELECT count(*) FROM patches") == [len(texts)]
    assert "target_size 4.5 cannot be reached" in report(workspace, "patcher")["summary"]


def test_a_scrap_of_reserved_text_does_not_decide_the_threshold(workspace):
    workspace.write("a.jsonl", ["".join(prose(900)), *(f"#{number}" for number in range(40))])
    workspace.configure(sources={"a": {"path": "a.jsonl"}}, patches={"target_size": 8}).build("patches")
    assert workspace.states()["entropy_model"].manifest.counts["bytes"] > 100_000  # The long one is not reserved.
    assert mean_sizes(workspace)[None] == pytest.approx(8, rel=0.05)


def test_reserved_documents_are_never_fitted_on(small):
    small.build("entropy_model")
    states = small.states()
    edge = states["entropy_model"].manifest.report["reserved_from"]
    draws = plan_sample([states[f"byte_shards[{name}]"].manifest for name in ("code", "prose")], 10**9, 0)
    fitted, reserved = (
        [
            text
            for _, texts in read_sample(Task(small.store, Unit("", None, reads=files_of(draws))), draws, 0, among)
            for text in texts.to_pylist()
        ]
        for among in [(0, edge), (edge, 1)]
    )
    assert reserved
    assert not {*fitted} & {*reserved}
    assert sorted(fitted + reserved) == sorted(small.column("SELECT text FROM documents"))
    assert states["entropy_model"].manifest.counts["bytes"] == len("".join(fitted).encode())


def test_a_transformer_reports_its_training_and_is_not_retrained_for_newlines(small):
    small.configure(entropy=TRANSFORMER).build("patches")
    trained = report(small, "entropy_model")
    assert [step for step, _ in trained["loss_curve"]] == [1, 2, 3, 4, 5, 6]
    assert set(trained["bits_per_byte"]) == {"code", "prose"}
    work = work_done(small.configure(entropy=TRANSFORMER | {"reset_at_newline": True}).build("patches"))
    assert "entropy_model" not in work
    assert {"patcher", "entropies[code]"} <= set(work)
    patcher = load_patcher(small.store)
    assert patcher.entropies("ab\nxyz")[3:] == pytest.approx(patcher.entropies("cd\nxyz")[3:], abs=0.004)
    for row in small.sql("FROM documents JOIN entropies USING (id) LIMIT 10"):
        assert patcher.entropies(row["text"]) == pytest.approx(np.array(row["entropies"]), abs=0.004)


def test_a_patcher_keeps_off_the_gpu_when_told(small, monkeypatch):
    small.configure(entropy=TRANSFORMER).build("patches")
    (row,) = small.sql("FROM documents JOIN entropies USING (id) LIMIT 1")
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.get_device_capability", lambda *_: pytest.fail("it asked for the GPU"))
    store = open_store(small.store.root)
    assert store.patcher(device="cpu").entropies(row["text"]) == pytest.approx(np.array(row["entropies"]), abs=0.004)
    for device, message in [("cuda:99", "there is no device cuda:99"), ("gpu", "device must be")]:
        with pytest.raises(UserError, match=message):
            store.patcher(device=device)("text")


@pytest.mark.slow
def test_training_resumes_after_a_kill_and_workers_change_nothing(small, tmp_path_factory):
    small.configure(entropy=TRANSFORMER | {"steps": 150}, compute={"workers": 1})
    twin = Workspace(tmp_path_factory.mktemp("twin"))
    shutil.copytree(small.root, twin.root, dirs_exist_ok=True)
    script = f"""
import pathlib, torch, data_assets.entropy.training, tests.support.workspace as support
torch.set_num_threads(1)
data_assets.entropy.training.CHECKPOINT_SECONDS = 0
support.Workspace(pathlib.Path({str(small.root)!r})).build("entropy_model")
"""
    with subprocess.Popen([sys.executable, "-c", script]) as build:
        while build.poll() is None and not any(small.root.glob("store/scratch/*.checkpoint")):
            time.sleep(0.05)
        build.kill()
    assert any(small.root.glob("store/scratch/*.checkpoint"))
    small.build("patches", processes=True)
    assert not any(small.root.glob("store/scratch/*.checkpoint"))
    twin.build("entropy_model", processes=True)
    twin.configure(**small.config | {"compute": {"workers": 2}}).build("patches", processes=True)
    query = "FROM entropies JOIN patches USING (id) ORDER BY id"
    assert twin.sql(query) == small.sql(query)


@pytest.mark.slow
def test_the_default_path_does_not_import_torch(small):
    small.build("byte_shards")
    script = f"""
import pathlib, sys, data_assets.loading.patcher as patcher, tests.support.workspace as support
workspace = support.Workspace(pathlib.Path({str(small.root)!r}))
workspace.build("patches")
patcher.load_patcher(workspace.store)("text")
sys.exit("torch" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=600).returncode == 0


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"entropy": {"size": "tiny"}}, "size needs model: transformer"),
        ({"entropy": {"pretrained": "a/b", "steps": 3}}, "steps is for training"),
        ({"entropy": {"model": "transformer", "heads": 7}}, "does not divide into 7 heads"),
        ({"patches": {"mode": "space", "threshold": 1}}, "threshold is for mode: entropy"),
        ({"patches": {"threshold": 1, "target_size": 6}}, "cannot go with threshold"),
        ({"patches": {"monotonicity": True, "threshold_add": 0}}, "choose one"),
        ({"patches": {"target_size": 8, "max_patch_length": 6}}, "cannot be reached"),
        ({"patches": {"mode": "bpe", "tokenizer": "bp"}}, "did you mean 'bpe'"),
    ],
)
def test_settings_that_cannot_hold_are_named(small, sections, message):
    with pytest.raises(UserError, match=message):
        small.configure(**sections).states()
