"""Run by `torchrun`: notes the rows that `Trainer` gives its model, in runs that are stopped and resumed."""

import pickle
import sys
from pathlib import Path

from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainerCallback, TrainingArguments

from data_assets import open_store

CASES = {"shuffled": {"partitions": ["web-b", "digits"]}, "mixture": {"mixture": "main"}}
SEQ_LEN, BATCH_SIZE, STOP = 128, 4, 3


class Stop(TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        control.should_save = control.should_training_stop = state.global_step == STOP


def train(rows, folder, resume, with_callback=True, **options):
    seen = []
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=300, **sizes))
    model.register_forward_pre_hook(lambda _, __, given: seen.append(given["input_ids"].tolist()), with_kwargs=True)
    options = {"num_train_epochs": 1, "per_device_train_batch_size": BATCH_SIZE} | options
    arguments = TrainingArguments(str(folder), use_cpu=True, report_to="none", disable_tqdm=True, **options)
    callbacks = [Stop()] * (not resume) + [rows.callback()] * with_callback
    trainer = Trainer(model, arguments, train_dataset=rows, callbacks=callbacks)
    trainer.train(resume_from_checkpoint=resume)
    trainer.accelerator.wait_for_everyone()
    return seen, arguments.process_index


if __name__ == "__main__":
    store, folder = open_store(sys.argv[1]), Path(sys.argv[2])
    for name, options in CASES.items():
        for resume in (False, True):
            seen, rank = train(store.token_rows(SEQ_LEN, **options), folder / name, resume, "mixture" in options)
            (folder / f"{name}-{resume}-{rank}.pickle").write_bytes(pickle.dumps(seen))
