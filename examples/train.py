"""Train a small Llama on a store's tokens. Stop it at any time, and run it again on any number of processes.

data-assets demo demo
torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/train.py demo --steps 50
python examples/train.py demo --steps 100
"""

import argparse
import os
import zlib
from itertools import islice
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel
from transformers import LlamaConfig, LlamaForCausalLM

from data_assets import open_store


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("store", help="a config file, its folder, or the store's folder")
    parser.add_argument("--steps", type=int, default=100, help="stop after this step")
    parser.add_argument("--batch-size", type=int, default=8, help="rows in a step, over all processes")
    parser.add_argument("--seq-len", type=int, default=128)
    parser.add_argument("--tokenizer", help="its name in the config, if there are several")
    parser.add_argument("--checkpoint", type=Path, default=Path("checkpoint.pt"))
    parser.add_argument("--save-every", type=int, default=10, help="steps")
    return parser.parse_args()


def summed(value: torch.Tensor) -> torch.Tensor:
    """Over all processes."""
    if dist.is_initialized():
        dist.all_reduce(value)
    return value


def main() -> None:
    options = arguments()
    if "RANK" in os.environ:
        dist.init_process_group("gloo")
    rank, world_size = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    if options.batch_size % world_size:
        raise SystemExit(f"--batch-size must be a multiple of the number of processes, {world_size}")

    store = open_store(options.store)
    batch_size = options.batch_size // world_size
    loader = store.token_batches(options.seq_len, batch_size, tokenizer=options.tokenizer, epochs=None)
    checkpoint = torch.load(options.checkpoint) if options.checkpoint.exists() else {"step": 0}
    if done := checkpoint["step"]:
        loader.load_state_dict(checkpoint["loader"])  # First, since it also brings back the tokenizer of that time.
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 192, "num_hidden_layers": 2, "num_attention_heads": 4}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(loader.tokenizer()), use_cache=False, **sizes))
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    saved = {"model": model, "optimizer": optimizer, "loader": loader}
    if done:
        model.load_state_dict(checkpoint["model"])
        optimizer.load_state_dict(checkpoint["optimizer"])

    forward = DistributedDataParallel(model) if dist.is_initialized() else model
    for step, batch in enumerate(islice(loader, max(0, options.steps - done)), done + 1):
        # Given positions that restart, `transformers` keeps attention inside each document.
        logits = forward(input_ids=batch["inputs"], position_ids=batch["position_ids"]).logits
        # A mean over the whole step's targets, so that the result does not depend on the number of processes.
        loss = cross_entropy(logits.flatten(0, 1), batch["targets"].flatten(), reduction="sum")
        loss = loss / summed((batch["targets"] != -100).sum())
        (loss * world_size).backward()
        optimizer.step()
        optimizer.zero_grad()

        checksum = summed(torch.tensor(sum(zlib.crc32(row.numpy()) for row in batch["inputs"])))
        loss = summed(loss.detach())
        if rank == 0:
            if step % options.save_every == 0 or step == options.steps:
                draft = options.checkpoint.with_suffix(".draft")
                torch.save({"step": step} | {name: part.state_dict() for name, part in saved.items()}, draft)
                draft.replace(options.checkpoint)
            print(f"step {step} loss {loss:.4f} samples {checksum.item():x}", flush=True)
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
