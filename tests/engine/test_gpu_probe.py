"""A GPU counts only if torch can compute on it."""

import pytest

from data_assets import machine
from data_assets.cli.scaffolding import first_config, write_demo_project

# Stands in for a CUDA build of torch, with a card of each kind. The messages are torch's.
TORCH = """
import os, signal, time
import numpy

class OutOfMemoryError(RuntimeError): pass

def ones(*shape, device):
    match os.environ["CUDA_VISIBLE_DEVICES"]:
        case "old-driver": raise RuntimeError("The NVIDIA driver on your system is too old (found version 11040).")
        case "v100": raise RuntimeError("CUDA error: no kernel image is available for execution on the device\\nMore")
        case "full": raise RuntimeError("CUDA error: out of memory")
        case "crashes": os.kill(os.getpid(), signal.SIGKILL)
        case "hangs": time.sleep(60)
        case "wrong": return numpy.zeros(shape)
    return numpy.ones(shape)
"""


@pytest.fixture
def cards(tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text(TORCH)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    listed = []
    monkeypatch.setattr(machine, "_listed_gpus", lambda: listed)
    machine.visible_gpus.cache_clear()
    yield listed
    machine.visible_gpus.cache_clear()


def test_only_cards_that_compute_are_used_and_the_others_are_explained(cards):
    cards += ["old-driver", "good", "v100", "full", "crashes", "wrong"]
    with pytest.warns(UserWarning, match="is left out") as caught:
        assert machine.visible_gpus() == ["good", "full"]
    for warning, reason in zip(caught, ["too old", "no kernel image", "status -9", "wrong matrix"], strict=True):
        assert reason in str(warning.message)


def test_a_card_that_hangs_is_left_out(cards, monkeypatch):
    cards.append("hangs")
    monkeypatch.setattr(machine, "_PROBE_SECONDS", 0.5)
    with pytest.warns(UserWarning, match="took more than"):
        assert machine.visible_gpus() == []


@pytest.mark.filterwarnings("ignore:GPU old-driver is left out")
@pytest.mark.parametrize("card", ["good", "old-driver"])
def test_init_and_demo_choose_the_transformer_only_for_a_usable_card(cards, tmp_path, card):
    cards.append(card)
    (tmp_path / "a.jsonl").write_text('{"text": "a"}\n')
    written = first_config([str(tmp_path / "a.jsonl")], tmp_path / "data_assets.yaml")[0]
    for text in (written, write_demo_project(tmp_path / "demo").read_text()):
        assert ("\nentropy: {model: transformer" in text) == (card == "good")


def test_the_real_torch_refuses_a_card_that_is_not_there(cards, monkeypatch):
    monkeypatch.delenv("PYTHONPATH")
    cards.append("99")
    with pytest.warns(UserWarning, match="GPU 99 is left out.*(CUDA|NVIDIA)"):
        assert machine.visible_gpus() == []
