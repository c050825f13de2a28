"""`examples/train_blt.py`, and what a model can see through the patches."""

import sys
from itertools import accumulate, islice

import pytest
import torch

from examples import train_blt
from tests.support.loading import fill


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    model = train_blt.small_blt(width=16).eval().requires_grad_(False)
    for weight in model.parameters():
        weight.normal_(0, 0.3)  # So that every path counts.
    return model


def test_it_learns_and_a_resumed_run_ends_as_an_unbroken_one(workspace, monkeypatch, capsys):
    fill(workspace).configure(validation_fraction=0.2).build("patches")

    def run(checkpoint, steps):
        options = f"--steps {steps} --seq-len 16 --batch-size 2 --held-out-batches 4 --new-bytes 8 --checkpoint"
        monkeypatch.setattr(sys, "argv", ["", str(workspace.root), *options.split(), str(workspace.root / checkpoint)])
        train_blt.main()
        return capsys.readouterr().out.splitlines()

    whole, early, resumed = run("a.pt", 10), run("b.pt", 2), run("b.pt", 10)
    assert early[:2] + resumed[:-1] == whole[:-1]
    assert float(whole[-2].split()[-1]) < float(early[-2].split()[-1]) - 0.5
    assert whole[-1][1:].startswith("The ")
    assert len(whole[-1]) > len("'The '")


def test_no_prediction_sees_the_byte_that_it_predicts_or_a_later_one(store, model):
    def sees_ahead(x, lengths, real):
        """Row `i` has other tokens from `i + 1` on, which the prediction at `i` must not notice."""
        later = torch.arange(len(x)) > torch.arange(real)[:, None]
        rows = torch.cat([x[None], torch.where(later, (x + 77) % 256 + 4, x)])
        logits = model(input_ids=rows, patch_lengths=lengths.expand(len(rows), -1)).logits
        return not torch.allclose(logits[1:].diagonal().T, logits[0, :real], atol=1e-4)

    batch = next(iter(store.patch_batches(12, 6, max_bytes=48)))
    rows = list(zip(batch["x"], batch["patch_lengths"], batch["mask"].sum(1).tolist(), strict=True))
    assert not any(sees_ahead(*row) for row in rows)
    # The check can fail: without the first patch of one token, the model does see ahead.
    assert any(sees_ahead(x, torch.cat([lengths[:2].sum(0, True), lengths[2:]]), real) for x, lengths, real in rows)


def test_no_boundary_depends_on_the_byte_after_it_or_a_later_one(store):
    patcher = store.patcher()
    for record in islice(store.examples(), 5):
        text, starts = record["text"].encode(), list(accumulate(record["patch_lengths"].tolist()))
        for size in range(min(len(text), 60)):  # Byte `size` is token `size + 1`.
            other = accumulate(patcher(text[:size] + b"\x01~ other"))
            assert [at for at in other if at <= size + 1] == [at for at in starts if at <= size + 1]


def test_generation_gives_the_model_the_patches_that_the_text_would_be_stored_with(store, model):
    patcher, given = store.patcher(), []
    hook = model.register_forward_pre_hook(lambda _, __, options: given.append(options), with_kwargs=True)
    torch.manual_seed(0)
    text = train_blt.generate(model, patcher, b"the river", 12)
    hook.remove()
    assert given
    for size, options in enumerate(given, len(b"the river")):
        assert options["input_ids"][0].tolist() == patcher.tokens(text[:size])[:-1].tolist()
        assert options["patch_lengths"][0].tolist() == patcher(text[:size])
