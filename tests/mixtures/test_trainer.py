import json
import os
import pickle
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from data_assets.errors import UserError
from tests.mixtures.trainer_ranks import BATCH_SIZE, CASES, SEQ_LEN, STOP, train
from tests.support.loading import torchrun
from tests.support.mixing import PHASES, assert_whole_epochs, mix, mixture_loader, rows_in
from tests.support.text import prose

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]


def run(*command):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "PYTHONPATH": str(ROOT)}
    subprocess.run(command, cwd=ROOT, env=environment, check=True, timeout=600)


def unpadded(row):
    return tuple(token for token in row if token != 3)


def test_on_two_processes_every_row_comes_once_across_a_resume(mixed, tmp_path):
    run(*torchrun(), "-m", "tests.mixtures.trainer_ranks", mixed.root / "store", tmp_path)
    for name, options in CASES.items():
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
        assert (seen[: len(expected)] == expected) == ("mixture" in options)


def trained(workspace, folder, resume, data=CASES["mixture"], **options):
    seen, _ = train(workspace.open().token_rows(SEQ_LEN, **data), folder, resume, **options)
    return [unpadded(row) for batch in seen for row in batch]


def test_trainers_defaults_are_refused_before_they_change_a_mixture(mixed, tmp_path):
    with pytest.raises(UserError, match=r"rows\.callback"):
        trained(mixed, tmp_path, False, with_callback=False, per_device_train_batch_size=8, save_steps=1)
    with pytest.raises(UserError, match="read the mixture 3 times"):
        trained(mixed, tmp_path, False, num_train_epochs=3, save_steps=1)
    assert not list(tmp_path.iterdir())


def test_a_checkpoint_takes_an_edit_of_what_is_to_come_and_keeps_its_data(editable, documents, tmp_path):
    first = trained(editable, tmp_path / "run", False)
    mix(editable, [PHASES[0] | {"weights": {"code": 1}}]).build()
    with pytest.raises(UserError, match=f"phase 1 had other weights.*tokens: {len(first) * SEQ_LEN}"):
        trained(editable, tmp_path / "run", True)

    later = {"tokens": 20 * SEQ_LEN, "weights": {"web-a": 1}}
    mix(editable, [PHASES[0] | {"tokens": len(first) * SEQ_LEN}, later]).build()
    expected = rows_in(mixture_loader(editable, seq_len=SEQ_LEN))
    assert_whole_epochs(expected, documents)
    editable.write("web-a/train-2.jsonl", prose(9, seed=9))
    editable.build()
    assert rows_in(mixture_loader(editable, seq_len=SEQ_LEN)) != expected
    with pytest.raises(UserError, match="rows in a step: 4, and cannot go on with 2"):
        trained(editable, tmp_path / "run", True, per_device_train_batch_size=2)
    rest = trained(editable, tmp_path / "run", True, per_device_train_batch_size=2, gradient_accumulation_steps=2)
    assert first + rest == [ids for _, ids in expected]


def test_a_checkpoint_of_plain_rows_refuses_another_build(editable, tmp_path):
    data = CASES["shuffled"] | {"weights": {"web-b": 1, "digits": 2.5}}
    trained(editable, tmp_path / "bare", False, data, with_callback=False)
    with pytest.raises(UserError, match="made without"):
        trained(editable, tmp_path / "bare", True, data)
    trained(editable, tmp_path / "run", False, data)
    assert trained(editable, tmp_path / "run", True, data)
    editable.write("web-b/train-2.jsonl", prose(9, seed=9))
    editable.build()
    with pytest.raises(UserError, match="another build of shards/bpe"):
        trained(editable, tmp_path / "run", True, data)


def test_the_example_learns_and_goes_on_from_its_checkpoint(mixed, tmp_path):
    command = [sys.executable, "examples/trainer.py", mixed.root, "--mixture", "main", "--output", tmp_path]
    run(*command, "--steps", "10")
    first = (tmp_path / "checkpoint-10/model.safetensors").stat().st_mtime_ns
    run(*command, "--steps", "20")
    assert (tmp_path / "checkpoint-10/model.safetensors").stat().st_mtime_ns == first
    log = json.loads((tmp_path / "checkpoint-20/trainer_state.json").read_text())["log_history"]
    assert [entry["step"] for entry in log] == [10, 20] and log[1]["loss"] < log[0]["loss"]
