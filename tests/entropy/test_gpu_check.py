"""`benchmarks.gpu_check`, from `main` down, with a small model and the CPU in the GPU's place."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from torch.nn.attention import varlen

from benchmarks import gpu_check
from data_assets.entropy import attention
from data_assets.entropy.runtime import Runtime
from data_assets.entropy.scoring import TransformerScorer
from data_assets.entropy.sizes import SEGMENT, Schedule, Shape

SMALL = gpu_check.Workload(Shape(32, 1, 2, 64, window=64), Schedule(40, 4, 128, 2e-2), 200_000, 12_000, 3_000)


def flash_attention(query, key, value, cu_seq_q, cu_seq_k, max_q, max_k, *, window_size):
    assert cu_seq_q.tolist() == cu_seq_k.tolist() == list(range(0, len(query) + 1, max_q))
    assert query.dtype == key.dtype == value.dtype == torch.bfloat16 and window_size[1] == 0
    return attention.banded(torch.arange(len(query)) % max_k, window_size[0] + 1)(query, key, value)


@pytest.fixture
def card(monkeypatch):
    torch.set_num_threads(1)
    monkeypatch.setattr(gpu_check, "BLT", SMALL)
    monkeypatch.setattr(gpu_check, "gpu_error", lambda: None)
    monkeypatch.setattr(gpu_check, "choose_runtime", lambda: Runtime("cpu", torch.bfloat16, True, SEGMENT))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "made-up card")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (9, 0))
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    monkeypatch.setattr(attention, "flex", attention.banded)
    monkeypatch.setattr(varlen, "varlen_attn", mock.create_autospec(varlen.varlen_attn, side_effect=flash_attention))
    monkeypatch.setattr(sys, "argv", ["gpu_check"])


def test_every_stage_runs_and_reports(card, capsys):
    gpu_check.main()
    output = capsys.readouterr().out
    for name in ("default", "reference", "fp8"):
        assert 0 < float(output.split(f"{name}: mean error ")[1].split()[0]) < 0.1
    assert output.count("MB/s file to file") == 3
    assert output.count("the target for an H100 is missed") == 2
    assert float(output.split("of mean size ")[1].split(",")[0]) == pytest.approx(4.5, abs=0.1)
    assert output.splitlines()[-1].startswith("Passed")


@pytest.mark.filterwarnings("ignore:the entropy model runs uncompiled")
def test_each_fault_fails_the_check_by_name(card, monkeypatch):
    def late_error(self, text, offsets, real=TransformerScorer.pieces):
        for number, piece in enumerate(real(self, text, offsets)):
            yield piece + np.float16(0.25 * (number > 0))

    monkeypatch.setattr(gpu_check, "BLT", replace(SMALL, schedule=replace(SMALL.schedule, steps=1)))
    monkeypatch.setattr(torch, "compile", lambda *_, **__: mock.Mock(side_effect=OSError("no C compiler")))
    monkeypatch.setattr(TransformerScorer, "pieces", late_error)
    varlen.varlen_attn.side_effect = NotImplementedError
    with pytest.raises(SystemExit) as ended:
        gpu_check.main()
    fallbacks = [f"{name} fell back to uncompiled" for name in ("training", "default", "fp8")]
    for reason in [*fallbacks, "no better than byte frequencies", "the mean error is", "reference raised"]:
        assert reason in ended.value.code


def test_this_machine_has_the_text_for_a_full_run():
    assert sum(map(len, gpu_check.installed_text())) > gpu_check.BLT.training_bytes + gpu_check.BLT.timed_bytes + 5e6


@pytest.mark.slow
def test_with_no_gpu_it_fails_and_says_so():
    command, environment = [sys.executable, "-m", "benchmarks.gpu_check"], os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    ended = subprocess.run(command, cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True)
    assert ended.returncode == 1
    assert "FAILED: there is no GPU that torch can use" in ended.stderr
