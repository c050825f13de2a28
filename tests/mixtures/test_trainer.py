import json
import os
import pickle
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.mixtures.trainer_ranks import BATCH_SIZE, CASES, SEQ_LEN, STOP
from tests.support.loading import torchrun

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]


def run(*command):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "PYTHONPATH": str(ROOT)}
    subprocess.run(command, cwd=ROOT, env=environment, check=True, timeout=600)


def unpadded(row):
    return tuple(token for token in row if token != 3)


def test_on_two_processes_every_row_comes_once_across_a_resume(mixed, tmp_path):
    run(*torchrun(), "-m", "tests.mixtures.trainer_ranks", mixed.root / "store", tmp_path)
    for name, (options, sampling) in CASES.items():
        runs = []
        for resume in (False, True):
            ranks = [pickle.loads((tmp_path / f"{name}-{resume}-{rank}.pickle").read_bytes()) for rank in range(2)]
            runs.append([unpadded(row) for step in zip(*ranks, strict=True) for batch in step for row in batch])
        expected = [
            unpadded(batch["inputs"][0].tolist()) for batch in mixed.open().token_batches(SEQ_LEN, 1, **options)
        ]
        seen, step = runs[0] + runs[1], 2 * BATCH_SIZE
        assert len(runs[0]) == STOP * step < len(expected)
        assert len(seen) == len(expected) + -len(expected) % step, "Accelerate fills the last step, and no more"
        assert Counter(seen[: len(expected)]) == Counter(expected)
        assert (seen[: len(expected)] == expected) == (sampling == "sequential")


def test_the_example_learns_and_goes_on_from_its_checkpoint(mixed, tmp_path):
    command = [sys.executable, "examples/trainer.py", mixed.root, "--mixture", "main", "--output", tmp_path]
    run(*command, "--steps", "10")
    first = (tmp_path / "checkpoint-10/model.safetensors").stat().st_mtime_ns
    run(*command, "--steps", "20")
    assert (tmp_path / "checkpoint-10/model.safetensors").stat().st_mtime_ns == first
    log = json.loads((tmp_path / "checkpoint-20/trainer_state.json").read_text())["log_history"]
    assert [entry["step"] for entry in log] == [10, 20] and log[1]["loss"] < log[0]["loss"]
