import os
import subprocess
import sys
from itertools import islice
from pathlib import Path

import pytest
import torch

from data_assets.cli.scaffolding import write_demo_project
from tests.support.loading import torchrun

SCRIPT = Path(__file__).parents[2] / "examples" / "train.py"


def steps_of(lines):
    return {int(words[1]): (float(words[3]), words[5]) for words in map(str.split, lines)}


@pytest.mark.slow
def test_training_on_two_processes_is_stopped_and_goes_on_in_one_as_if_it_never_was(workspace):
    write_demo_project(workspace.root)
    workspace.build("shards")
    options = [SCRIPT, workspace.root, "--seq-len", "32", "--save-every", "5"]
    settings = {"cwd": workspace.root, "text": True, "stdout": subprocess.PIPE}
    settings["env"] = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}

    def alone(*more):
        result = subprocess.run(
            [sys.executable, *options, "--steps", str(last), *more], check=True, timeout=600, **settings
        )
        return steps_of(result.stdout.splitlines())

    with subprocess.Popen([*torchrun(), *options, "--steps", "1000"], **settings) as pair:
        try:
            before = steps_of(islice(pair.stdout, 12))
        finally:
            pair.terminate()
    saved = torch.load(workspace.root / "checkpoint.pt")["step"]
    last = saved + 25
    after, unbroken = alone(), alone("--checkpoint", "other.pt")

    assert list(before) == list(range(1, 13))
    assert saved >= 10
    assert list(after) == list(range(saved + 1, last + 1))
    for step, (loss, samples) in [*before.items(), *after.items()]:
        assert (loss, samples) == (pytest.approx(unbroken[step][0], abs=0.02), unbroken[step][1])
    assert min(loss for loss, _ in after.values()) < before[1][0] - 1
