from collections import Counter

import pytest
import torch
from transformers import LlamaConfig, LlamaForCausalLM

from tests.support.loading import byte_tokens, digits, fill, samples_of, texts


def tiny_model():
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=400, **sizes))


@pytest.mark.parametrize("max_length", [9, 5000])
def test_a_long_document_continues_and_each_of_its_tokens_is_a_target_once(built, store, encode, max_length):
    for as_bytes, tokens in [(False, encode), (True, byte_tokens)]:
        documents = list(map(tokens, texts(built)))
        rows = [ids[at : at + max_length] for ids in documents for at in range(0, len(ids) - 1, max_length - 1)]
        options = {"max_length": max_length, "as_bytes": as_bytes}
        assert Counter(samples_of(store.document_batches(500, **options))) == Counter(rows)
        cut = samples_of(store.document_batches(7, truncation=True, **options))
        assert Counter(cut) == Counter(ids[:max_length] for ids in documents)


def test_padding_is_masked_and_as_wide_as_asked(store):
    pad_id = store.tokenizer().pad_token_id
    fixed = store.document_batches(5, max_length=300, padding="max_length")
    for batch, wide in zip(store.document_batches(5, max_length=300), fixed, strict=True):
        real = batch["attention_mask"] == 1
        assert real[:, -1].any() and wide["input_ids"].shape == (5, 300)
        assert (batch["labels"][~real] == -100).all() and (batch["input_ids"][~real] == pad_id).all()
        assert torch.equal(batch["labels"][real], batch["input_ids"][real])
        assert samples_of([batch]) == samples_of([wide])


def test_batches_are_of_like_length_in_every_epoch_and_come_in_no_order(workspace):
    workspace.write("a.jsonl", digits(5011))
    workspace.configure(sources={"a": {"path": "a.jsonl"}}).build("byte_shards")
    for batch_size in (8, 32):
        loader = workspace.open().document_batches(batch_size, max_length=512, as_bytes=True, epochs=3)
        masks = [batch["attention_mask"] for batch in loader]
        assert sum(int(mask.sum()) for mask in masks) > 0.98 * sum(mask.numel() for mask in masks)
        widths = torch.tensor([mask.shape[1] for mask in masks[: len(masks) // 3]], dtype=torch.float)
        assert abs(torch.corrcoef(torch.stack([widths, torch.arange(len(widths))]))[0, 1]) < 0.3


def test_a_batch_goes_straight_into_a_transformers_model(store):
    model = tiny_model()
    *_, last = store.document_batches(9, max_length=64, truncation=True)
    assert not last["attention_mask"][-1].any()
    loss = model(**last).loss
    loss.backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    rows = [torch.tensor([row]) for row in samples_of([last])]
    alone = sum(model(row, labels=row).loss * (row.numel() - 1) for row in rows)
    assert loss.item() == pytest.approx(alone.item() / sum(row.numel() - 1 for row in rows), rel=1e-4)


def test_structure_is_served_beside_the_tokens_it_was_made_for(workspace):
    fill(workspace).config["sources"]["code"]["language"] = "python"
    workspace.configure(tokenizers={"bpe": {"vocab_size": 400, "structure": True}}).build("shards")
    before = workspace.open().document_batches()
    assert "ast_types" not in next(iter(before))
    workspace.build("structure")
    names, expected, served = ("input_ids", "ast_types", "ast_depths"), Counter(), Counter()
    for row in workspace.sql(f"SELECT {', '.join(names)} FROM shards JOIN structure USING (id)"):
        labelled = [*zip(*row.values(), strict=True), (2, 0, 0)]
        expected.update(tuple(labelled[at : at + 30]) for at in range(0, len(labelled) - 1, 29))
    for batch in workspace.open().document_batches(16, max_length=30):
        for row, real in zip(
            torch.stack([batch[name] for name in names], 2), batch["attention_mask"] == 1, strict=True
        ):
            served[tuple(map(tuple, row[real].tolist()))] += real.any().item()
            assert not row[~real, 1:].any()
    assert +served == expected
    assert any(label for row in expected for _, label, _ in row)
    assert tiny_model()(**batch).loss.isfinite()
    assert "ast_types" not in next(iter(workspace.open().document_batches(structure=False)))
    (after := workspace.open().document_batches()).load_state_dict(before.state_dict(batches_consumed=0))
    assert samples_of(after) == samples_of(before)


def test_a_batch_of_masked_rows_adds_nothing_to_a_models_gradient(store):
    from transformers import LlamaConfig, LlamaForCausalLM

    (batch,) = store.document_batches(1, max_length=70, rank=9999, world_size=10_000)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=400, **sizes))
    model(**batch).loss.backward()
    assert not any(parameter.grad.any() for parameter in model.parameters())
