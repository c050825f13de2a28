"""Train a small Byte Latent Transformer on a store's patches, then let it write. Stop it at any time and run it again.

data-assets demo demo
python examples/train_blt.py demo --steps 200
python examples/train_blt.py demo --steps 400 --prompt "def "
"""

import argparse
import math
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import torch
from torch.nn.functional import cross_entropy
from transformers import BltConfig, BltForCausalLM

from data_assets import open_store
from data_assets.entropy.tokens import BOS, BYTE_OFFSET, EOS, PAD, VOCAB_SIZE
from data_assets.errors import UserError
from data_assets.loading.patcher import Patcher

Batch = dict[str, torch.Tensor]


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("store", help="a config file, its folder, or the store's folder")
    parser.add_argument("--steps", type=int, default=200, help="stop after this step")
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--seq-len", type=int, default=64, help="patches in a row")
    parser.add_argument("--checkpoint", type=Path, default=Path("blt_checkpoint.pt"))
    parser.add_argument("--save-every", type=int, default=50, help="steps")
    parser.add_argument("--held-out", default="validation", help="the split to measure bits per byte on")
    parser.add_argument("--held-out-batches", type=int, default=20)
    parser.add_argument("--prompt", default="The ")
    parser.add_argument("--partition", help="whose threshold to write with, if each has its own")
    parser.add_argument("--new-bytes", type=int, default=120)
    return parser.parse_args()


def small_blt(width: int = 64, layers: int = 2, window: int = 32) -> BltForCausalLM:
    """One layer on each side reads `window` bytes back. Between them, `layers` of twice the width read patches."""
    heads = max(1, width // 32)
    local = {"hidden_size": width, "hidden_size_global": 2 * width, "intermediate_size": 2 * width}
    local |= {"num_attention_heads": heads, "num_hidden_layers": 1}
    latent = {"hidden_size": 2 * width, "intermediate_size": 4 * width}
    config = BltConfig(
        patch_in_forward=False,  # The store has the patches.
        encoder_config=dict(local),
        decoder_config=dict(local),
        global_config=latent | {"num_attention_heads": heads, "num_hidden_layers": layers},
        local_attention_window_len=window,
        encoder_hash_byte_group_size=[2, 3, 4],
        encoder_hash_byte_group_vocab=64 * width + 3,
        use_cache=False,
    )
    return BltForCausalLM(config)


def summed_loss(model: BltForCausalLM, batch: Batch) -> torch.Tensor:
    """In nats. `y` is already shifted, so it cannot be given as `labels`, which the model would shift again."""
    x, y, lengths = (batch[name].to(model.device) for name in ("x", "y", "patch_lengths"))
    logits = model(input_ids=x, patch_lengths=lengths).logits
    return cross_entropy(logits.flatten(0, 1), y.flatten(), ignore_index=PAD, reduction="sum")


def train_step(model: BltForCausalLM, optimizer: torch.optim.Optimizer, batch: Batch) -> float:
    """Returns the batch's bits per byte."""
    loss = summed_loss(model, batch) / batch["mask"].sum()
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
    optimizer.step()
    optimizer.zero_grad()
    return loss.item() / math.log(2)


@torch.no_grad()
def bits_per_byte(model: BltForCausalLM, batches: Iterable[Batch]) -> float:
    """The cost of all targets, BOS and EOS included, for each byte of text."""
    nats = count = 0.0
    for batch in batches:
        nats += summed_loss(model, batch).item()
        count += (batch["y"] >= BYTE_OFFSET).sum().item()
    return nats / count / math.log(2)


@torch.no_grad()
def generate(model: BltForCausalLM, patcher: Patcher, prompt: bytes, count: int) -> bytes:
    """Samples up to `count` bytes. The model reads the whole text again for each; the patcher reads only that byte."""
    text, stream = bytearray(), patcher.incremental()
    lengths = [1, 1] if stream.starts_patch else [2]  # They count BOS, the text and the byte to come.
    while len(text) < len(prompt) + count:
        if len(text) < len(prompt):
            byte = prompt[len(text)]
        else:
            x = torch.tensor([[BOS, *(each + BYTE_OFFSET for each in text)]], device=model.device)
            row = lengths if lengths[0] == 1 else [1, lengths[0] - 1, *lengths[1:]]  # As in training, BOS is alone.
            logits = model(input_ids=x, patch_lengths=torch.tensor([row], device=model.device)).logits[0, -1]
            allowed = [EOS, *range(BYTE_OFFSET, VOCAB_SIZE)]
            token = allowed[int(torch.multinomial((logits[allowed] / 0.7).softmax(0), 1))]
            if token == EOS:
                break
            byte = token - BYTE_OFFSET
        text.append(byte)
        if stream.push(byte):
            lengths.append(0)
        lengths[-1] += 1
    return bytes(text)


def main() -> None:
    options = arguments()
    store = open_store(options.store)
    loader = store.patch_batches(options.seq_len, options.batch_size, epochs=None)
    held_out = store.patch_batches(options.seq_len, options.batch_size, split=options.held_out)
    patcher = store.patcher(options.partition)
    patcher.incremental()  # Refuses `bpe` patches, which look ahead, before any training.
    torch.manual_seed(0)
    model = small_blt().to("cuda" if torch.cuda.is_available() else "cpu")
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    saved = {"model": model, "optimizer": optimizer, "loader": loader}
    checkpoint = torch.load(options.checkpoint, "cpu") if options.checkpoint.exists() else {"step": 0}
    if done := checkpoint["step"]:
        for name, part in saved.items():
            part.load_state_dict(checkpoint[name])

    for step, batch in enumerate(islice(loader, max(0, options.steps - done)), done + 1):
        bits = train_step(model, optimizer, batch)
        if step % options.save_every == 0 or step == options.steps:
            draft = options.checkpoint.with_suffix(".draft")
            torch.save({"step": step} | {name: part.state_dict() for name, part in saved.items()}, draft)
            draft.replace(options.checkpoint)
        print(f"step {step} bits per byte {bits:.4f}", flush=True)

    model.eval()
    print(f"held-out bits per byte {bits_per_byte(model, islice(held_out, options.held_out_batches)):.4f}")
    print(repr(generate(model, patcher, options.prompt.encode(), options.new_bytes).decode(errors="replace")))


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        raise SystemExit(str(error)) from None
