"""Train a small Llama with `transformers.Trainer`. Run the same command again to go on from the last checkpoint.

data-assets demo demo
torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/trainer.py demo --steps 50
"""

import argparse
from pathlib import Path

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

from data_assets import open_store


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("store", help="a config file, its folder, or the store's folder")
    parser.add_argument("--mixture", help="its name in the config; without one, all partitions are read once")
    parser.add_argument("--tokenizer", help="its name in the config, if there are several and no mixture")
    parser.add_argument("--seq-len", type=int, default=128)
    parser.add_argument("--steps", type=int, default=-1, help="stop after this step; default: when the rows end")
    parser.add_argument("--output", type=Path, default=Path("trainer-output"))
    options = parser.parse_args()

    rows = open_store(options.store).token_rows(options.seq_len, tokenizer=options.tokenizer, mixture=options.mixture)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(rows.tokenizer()), use_cache=False, **sizes))
    arguments = TrainingArguments(
        str(options.output),
        num_train_epochs=1,
        max_steps=options.steps,
        per_device_train_batch_size=4,
        learning_rate=3e-3,
        lr_scheduler_type="constant",
        logging_steps=10,
        save_steps=10,
        save_total_limit=2,
        use_cpu=not torch.cuda.is_available(),
        report_to="none",
    )
    resume = any(options.output.glob("checkpoint-*"))
    Trainer(model, arguments, train_dataset=rows, callbacks=[rows.callback()]).train(resume_from_checkpoint=resume)


if __name__ == "__main__":
    main()
