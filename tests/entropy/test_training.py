from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from data_assets.entropy import training
from data_assets.entropy.runtime import Runtime, choose_runtime
from data_assets.entropy.scoring import TransformerScorer
from data_assets.entropy.sizes import Schedule, Shape
from data_assets.entropy.tokens import column_of
from data_assets.entropy.training import Trainer
from data_assets.errors import TransientError, UserError
from tests.support.text import code

torch.set_num_threads(1)

SHAPE, SCHEDULE = Shape(32, 1, 2, 64, window=64), Schedule(8, 4, 128, 2e-2)
FITTED, UNSEEN = (column_of([text.encode() for text in code(count, seed=count)]) for count in (60, 5))
CPU = Runtime()


def trainer(runtime=CPU, column=FITTED, **changes):
    return Trainer(column, SHAPE, replace(SCHEDULE, **changes), 0, runtime)


@pytest.mark.filterwarnings("error:the entropy model runs uncompiled")
@pytest.mark.parametrize(
    "on_gpu", [False, pytest.param(True, marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]
)
def test_training_learns_to_predict_unseen_text(on_gpu):
    run = trainer(choose_runtime() if on_gpu else CPU, steps=80)
    bits = TransformerScorer(SHAPE, run.train(), CPU).bits_per_byte(*UNSEEN)
    assert run.curve[0][1] > 7
    assert 0.3 < bits < 2  # Near 0 would mean that it sees what it predicts.
    assert run.curve[-1] == [80, pytest.approx(bits, abs=0.4)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_run_that_is_stopped_and_resumed_ends_with_the_same_weights(tmp_path, monkeypatch, dtype):
    def stop(share):
        if share > 0.5:
            raise KeyboardInterrupt

    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(training, "CHECKPOINT_SHARE", float("inf"))
    runtime, shares = Runtime(dtype=dtype), []
    with pytest.raises(KeyboardInterrupt):
        trainer(runtime, batch_size=1).train(tmp_path / "run", stop)
    resumed, unbroken = trainer(runtime, batch_size=1), trainer(runtime, batch_size=1)
    np.testing.assert_equal(resumed.train(tmp_path / "run", shares.append), unbroken.train())
    assert (shares[0], resumed.curve) == (5 / 8, unbroken.curve)


@pytest.mark.parametrize(("save_seconds", "saves"), [(0.1, range(18, 21)), (4, range(3, 4))])
def test_checkpoints_take_a_small_share_of_the_time(tmp_path, monkeypatch, save_seconds, saves):
    spent = {"steps": [], "saves": []}
    monkeypatch.setattr(training, "time", SimpleNamespace(monotonic=lambda: sum(map(sum, spent.values()))))
    monkeypatch.setattr(Trainer, "_save", lambda *_: spent["saves"].append(save_seconds))
    trainer(steps=60, batch_size=1).train(tmp_path / "run", lambda _: spent["steps"].append(10.1))
    assert len(spent["saves"]) in saves
    assert sum(spent["saves"]) < 0.025 * sum(spent["steps"])


@pytest.mark.parametrize("place", ["transformer.Transformer.to", "training.Muon.step"])
def test_no_memory_for_the_model_or_its_optimizer_is_a_transient_error(monkeypatch, place):
    monkeypatch.setattr(f"data_assets.entropy.{place}", lambda *_: run_out_of_memory())
    with pytest.raises(TransientError, match="the GPU has no room for"):
        trainer().train()


def run_out_of_memory():
    raise torch.OutOfMemoryError


def test_short_memory_splits_a_step_without_changing_it(monkeypatch):
    def cramped(model, tokens, *rest, real=training._loss):
        if len(tokens) > 256:
            raise torch.OutOfMemoryError
        return real(model, tokens, *rest)

    roomy = trainer(batch_size=3)
    roomy.train()
    monkeypatch.setattr(training, "_loss", cramped)
    split = trainer(batch_size=3)
    split.train()
    assert np.array(split.curve) == pytest.approx(np.array(roomy.curve), abs=0.002)


def test_mixed_precision_follows_float32():
    runs = [trainer(Runtime(dtype=dtype), batch_size=1) for dtype in (torch.float32, torch.bfloat16)]
    for run in runs:
        run.train()
    assert runs[0].curve != runs[1].curve
    assert np.array(runs[1].curve) == pytest.approx(np.array(runs[0].curve), abs=0.1)


@pytest.mark.slow
@pytest.mark.filterwarnings("error:the entropy model runs uncompiled")
def test_the_traced_flexattention_step_follows_the_plain_one(monkeypatch):
    torch.compiler.reset()
    # torch has no kernel for this backward pass on the CPU, but it can trace it and run it unfused.
    monkeypatch.setattr("torch.nn.attention.flex_attention._validate_device", lambda *_: None)
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    runs = [trainer(Runtime(dtype=torch.bfloat16, compiled=compiled), batch_size=2) for compiled in (False, True)]
    with torch._dynamo.config.patch(error_on_recompile=True):
        for run in runs:
            run.train()
    assert np.array(runs[1].curve) == pytest.approx(np.array(runs[0].curve), abs=0.1)


def test_a_text_shorter_than_a_row_trains():
    run = trainer(column=column_of([b"a"]))
    run.train()
    assert run.curve[-1][1] < run.curve[0][1] / 2


def test_divergence_names_the_learning_rate():
    with pytest.raises(UserError, match=r"entropy\.learning_rate"):
        trainer(learning_rate=1e30).train()
