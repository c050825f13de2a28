"""The settings that an export prints, and its tokenizer, against what the trainers ask of them."""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import fsspec
import pytest
import yaml
from datatrove.utils.dataset import DatatroveFolderDataset
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from tests.support.exporting import run_export
from tests.support.text import prose

PLACES = ["folder", "memory", pytest.param("s3", marks=pytest.mark.slow)]
TEXTS = ["Hello, wörld!\n\n    x = 1  ", " 字 <s> ends </s>", "It 's a test ."]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "out: #1"


def follow(usage, tmp_path, monkeypatch):
    """Make the copies that the comments ask for, in the folder where the trainer starts."""
    monkeypatch.chdir(tmp_path)
    for url, local in re.findall(r"copy (\S+) to (\./[\w-]+)", "\n".join(usage)):
        fs, path = fsspec.core.url_to_fs(url)
        fs.get(path, local, recursive=True)


@pytest.mark.parametrize("place", PLACES)
def test_nanotron_gets_every_setting_that_it_compares(built, tmp_path, monkeypatch, request, place):
    usage = run_export(built, "nanotron", request.getfixturevalue(place), splits=["validation", "train"]).usage
    follow(usage, tmp_path, monkeypatch)
    config = yaml.safe_load("\n".join(usage))
    (stage,) = config["data_stages"]
    dataset, name = stage["data"]["dataset"], config["tokenizer"]["tokenizer_name_or_path"]
    assert stage["start_training_step"] == 1
    assert dataset.keys() == {"dataset_folder", "tokenizer_name", "token_size_in_bytes", "vocab_size"}
    assert dataset["tokenizer_name"] == name
    assert dataset["vocab_size"] == config["model"]["model_config"]["vocab_size"]
    tokenizer = AutoTokenizer.from_pretrained(name)
    assert dataset["vocab_size"] == len(tokenizer)
    assert dataset["dataset_folder"].endswith("/train")
    with fsspec.open(f"{dataset['dataset_folder']}/00000.ds.metadata", "rt") as metadata:
        assert metadata.readline() == f"{name}|{dataset['token_size_in_bytes']}\n"
    rows = DatatroveFolderDataset(dataset["dataset_folder"], 5, "*.ds", token_size=dataset["token_size_in_bytes"])
    start = tokenizer.decode(rows[0]["input_ids"], skip_special_tokens=True)
    assert start and any(text.startswith(start) for text in built.column("SELECT text FROM documents"))


@pytest.mark.parametrize("place", PLACES)
def test_megatron_opens_the_data_and_the_tokenizer_from_the_printed_flags(built, tmp_path, monkeypatch, request, place):
    with warnings.catch_warnings(action="ignore"):  # Of the GPU libraries that it misses.
        from megatron.core.datasets.gpt_dataset import GPTDataset
        from megatron.core.tokenizers.text.libraries.huggingface_tokenizer import HuggingFaceTokenizer
    parser = argparse.ArgumentParser()
    for flag in ("tokenizer-type", "tokenizer-model", "object-storage-cache-path", "data-cache-path"):
        parser.add_argument(f"--{flag}")
    parser.add_argument("--train-data-path", nargs="+")
    parser.add_argument("--no-mmap-bin-files", action="store_false", dest="mmap_bin_files")

    caches = []
    for seed in range(2):
        usage = run_export(built, "megatron", request.getfixturevalue(place), seed=seed).usage
        flags = parser.parse_args(shlex.split("\n".join(usage), comments=True))
        caches.append(flags.data_cache_path)
    follow(usage, tmp_path, monkeypatch)
    assert place != "s3" or caches[0] != caches[1], "Megatron would take an earlier export's indices for this one's"
    config = SimpleNamespace(**vars(flags), sequences_per_dataset=None, fast_cache_load=False, token_dtype_code=None)
    opened = [GPTDataset.build_low_level_dataset(prefix, config) for prefix in flags.train_data_path]
    eod = HuggingFaceTokenizer(flags.tokenizer_model).eod
    expected = [[*ids, eod] for ids in built.column("SELECT input_ids FROM shards WHERE split = 'train'")]
    assert sorted(dataset[index].tolist() for dataset in opened for index in range(len(dataset))) == sorted(expected)


def test_megatron_is_given_each_flag_once(workspace):
    for name in ("train", "dev", "valid"):
        workspace.write(f"a/{name}.jsonl", prose(9, seed=len(name)))
    source = {"path": "a", "splits": {name: f"{name}.jsonl" for name in ("train", "dev", "valid")}}
    workspace.configure(sources={"a": source}, tokenizers={"bpe": {"vocab_size": 300}}).build("shards")
    usage = run_export(workspace, "megatron", out := workspace.root / "out", splits=["dev", "valid"]).usage
    assert usage[-1] == f"--valid-data-path {out}/dev/a {out}/valid/a"


# Run by either version of `transformers`. Megatron passes use_fast=False.
DESCRIBE = """
import json, sys
from transformers import AutoTokenizer
def describe(folder, **options):
    t = AutoTokenizer.from_pretrained(folder, **options)
    ids = t(json.loads(sys.argv[1]))["input_ids"]
    roles = [t.bos_token_id, t.eos_token_id, t.pad_token_id, t.unk_token_id, sorted(t.all_special_ids)]
    return [len(t), roles, ids, [t.decode(row) for row in ids], t.chat_template]
print(json.dumps([[describe(folder, use_fast=fast) for fast in (True, False)] for folder in sys.argv[2:]]))
"""


def describe(python, folders):
    command = [python, "-c", DESCRIBE, json.dumps(TEXTS), *folders]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


@pytest.mark.slow
def test_exported_tokenizers_behave_alike_in_transformers_4_and_5(small):
    """TRANSFORMERS_4_PYTHON may name an interpreter that has version 4, which spares the install."""
    if not (python := os.environ.get("TRANSFORMERS_4_PYTHON")):
        subprocess.run([sys.executable, "-m", "venv", small.root / "venv"], check=True)
        python = small.root / "venv/bin/python"
        subprocess.run([python, "-m", "pip", "install", "--quiet", "transformers==4.57.6"], check=True)
    spaced = AutoTokenizer.from_pretrained("openai-community/gpt2", add_prefix_space=True).backend_tokenizer
    own = PreTrainedTokenizerFast(tokenizer_object=spaced, eos_token="<|endoftext|>", chat_template="{{ messages }}")
    own.save_pretrained(small.root / "own")
    names = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M", "google-t5/t5-small", "./own"]
    names += ["google-bert/bert-base-uncased", "FacebookAI/xlm-roberta-base"]
    tokenizers = small.config["tokenizers"] | {f"t{index}": {"pretrained": name} for index, name in enumerate(names)}
    small.configure(tokenizers=tokenizers).build("shards")

    stored = [Path(small.open().tokenizer(name).name_or_path) for name in tokenizers]
    for name in tokenizers:
        run_export(small, "nanotron", small.root / name, tokenizer=name)
    exported = [small.root / name / "tokenizer" for name in tokenizers]
    expected = describe(sys.executable, stored)
    assert describe(python, exported) == expected
    assert describe(sys.executable, exported) == expected
