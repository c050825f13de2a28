"""What each of two processes runs for `test_distributed`. It writes what it saw, or the refusal, for each case."""

import os
import pickle
import sys
import time
from itertools import islice
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist
from accelerate import Accelerator, DataLoaderConfiguration
from torch.utils.data import DataLoader, IterableDataset
from transformers import Trainer, TrainingArguments

from data_assets import open_store
from data_assets.errors import UserError
from data_assets.loading import distributed
from tests.support.loading import loader_of, samples_of


class Wrapper(IterableDataset):
    def __init__(self, loader):
        self.loader = loader

    def __iter__(self):
        return iter(self.loader)


class Recorder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.batches = torch.nn.Parameter(torch.ones(1)), []

    def forward(self, input_ids, attention_mask, labels):
        self.batches.append({"input_ids": input_ids, "attention_mask": attention_mask})
        return {"loss": self.weight.sum()}


def first(batches):
    return batches[0]


def cases(store, folder, early):
    rank = dist.get_rank()

    def documents(**options):
        return loader_of(store, "document_batches", 7, padding="max_length", **options)

    def prepared(dataset, dispatch=None, stateful=False, **options):
        config = DataLoaderConfiguration(dispatch_batches=dispatch, use_stateful_dataloader=stateful)
        accelerator = Accelerator(cpu=True, dataloader_config=config)
        return accelerator.prepare(DataLoader(dataset, batch_size=1, collate_fn=first, **options))

    def trained(loader):
        options = {"use_cpu": True, "save_strategy": "no", "report_to": [], "disable_tqdm": True}
        arguments = TrainingArguments(folder, per_device_train_batch_size=1, num_train_epochs=1, **options)
        Trainer(model := Recorder(), arguments, train_dataset=loader, data_collator=first).train()
        return samples_of(model.batches)

    def state_under_accelerate():
        list(islice(prepared(loader := documents(world_size=1)), 3))
        return loader.state_dict()

    def stateful():
        seen = samples_of(islice(batches := prepared(documents(world_size=1), False, stateful=True), 3))
        (resumed := prepared(documents(world_size=1), False, stateful=True)).load_state_dict(batches.state_dict())
        return seen + samples_of(resumed)

    def alone_and_then_together():
        if rank == 0:
            next(iter(loader_of(store, "byte_batches", seed=7)))
        dist.barrier()
        time.sleep(0.3 * (rank == 0))
        return [samples_of(loader_of(store, "byte_batches", seed=seed)) for seed in (1, 2)][-1]

    def in_turn(make):
        if rank == 0:
            result = make()
        dist.barrier()
        return result if rank == 0 else make()

    def resumed_on_one_rank():
        loader = loader_of(store, "patch_batches")
        loader.load_state_dict(loader.state_dict(batches_consumed=5 * (rank == 0)))
        return in_turn(lambda: samples_of(loader))

    return {
        "not prepared": lambda: Accelerator(cpu=True) and samples_of(documents()),
        "prepared": lambda: samples_of(prepared(documents())),
        "not dispatched": lambda: samples_of(prepared(documents(), False)),
        "wrapped": lambda: samples_of(prepared(Wrapper(documents()))),
        "forked": lambda: samples_of(prepared(documents(), False, num_workers=1, multiprocessing_context="fork")),
        "spawned": lambda: samples_of(prepared(documents(), False, num_workers=1, multiprocessing_context="spawn")),
        "Trainer": lambda: trained(documents()),
        "whole, prepared": lambda: samples_of(prepared(documents(world_size=1))),
        "whole, not dispatched": lambda: samples_of(prepared(documents(world_size=1), False)),
        "whole, Trainer": lambda: trained(documents(world_size=1)),
        "whole, stateful": stateful,
        "state": state_under_accelerate,
        "alone": alone_and_then_together,
        "seeds": lambda: in_turn(lambda: len(loader_of(store, "token_batches", seed=42 + rank))),
        "early": lambda: samples_of(early),
        "one state": resumed_on_one_rank,
    }


if __name__ == "__main__":
    store = open_store(sys.argv[1])
    with mock.patch.dict(os.environ, RANK="0", WORLD_SIZE="1"):  # As under launchers that set neither.
        early = loader_of(store, "byte_batches")
    dist.init_process_group("gloo")
    distributed._GRACE_SECONDS = 3
    folder, results = Path(sys.argv[2]), {}
    for name, case in cases(store, folder, early).items():
        try:
            results[name] = case()
        except UserError as error:
            results[name] = str(error)
        dist.barrier()
    (folder / f"{dist.get_rank()}.pickle").write_bytes(pickle.dumps(results))
    dist.destroy_process_group()
