"""The kernels that Inductor writes for a GPU, compiled and run with none. `make test-gpu-node` runs these."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not (torch.version.cuda and torch.__version__.startswith("2.11.")) and "REQUIRE_KERNELS" not in os.environ,
        reason="needs a CUDA build of torch 2.11: run `make test-gpu-node`",
    ),
]
SHARED_BYTES = {"H100": 227 << 10, "A100": 163 << 10}  # The most that a thread block can have.


def run(step, card, precision, folder):
    variables = {
        "CUDA_VISIBLE_DEVICES": "",
        "TRITON_INTERPRET": str(int(step == "interpret")),
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        "TORCHINDUCTOR_CACHE_DIR": str(folder / "cache"),
    }
    command = [sys.executable, "-W", "error:the entropy model runs", "-m", "tests.entropy.kernels"]
    output = subprocess.check_output(
        [*command, step, card, precision, folder], cwd=Path(__file__).parents[2], env=os.environ | variables
    )
    return json.loads(output.splitlines()[-1])


def check_compiles(card, precision, folder):
    shared = run("compile", card, precision, folder)
    assert sum("flex_attention" in name for name in shared) == 1
    assert 0 < max(shared.values()) <= SHARED_BYTES[card]


@pytest.mark.parametrize("card", SHARED_BYTES)
def test_a_cards_kernels_compile_and_agree_with_float32(card, tmp_path):
    check_compiles(card, "auto", tmp_path)
    errors = run("interpret", card, "auto", tmp_path)
    assert errors["calls"] == 1
    assert 0 < errors["mean"] < 0.01
    assert errors["largest"] < 0.06 < errors["window_off_by_one"]


def test_fp8_compiles_whole_for_an_h100(tmp_path):
    check_compiles("H100", "fp8", tmp_path)
    assert (tmp_path / "code.py").read_text().count("= torch.ops.aten._scaled_mm") == 4
