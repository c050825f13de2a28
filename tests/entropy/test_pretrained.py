import pytest
import torch
from huggingface_hub.errors import RemoteEntryNotFoundError

from data_assets.loading.patcher import load_patcher
from tests.entropy.checkpoints import blt_entropies, write_checkpoint
from tests.support.workspace import work_done

TEXT = "def naïve(x):\n    return x  # 日本語\n" * 20  # Longer than the window.


@pytest.fixture
def project(workspace):
    workspace.write("a.jsonl", [TEXT, ""])
    sources = {"a": {"path": "a.jsonl"}}
    return workspace.configure(sources=sources, entropy={"pretrained": "./model"}, patches={"threshold": 2})


@pytest.mark.parametrize("layout", ["hub", "native", "transformers", "transformers-sharded"])
def test_each_layout_scores_as_its_model_does(project, blt, layout):
    write_checkpoint(blt, layout, project.root / "model")
    project.build("patches")
    (row,) = project.sql("FROM entropies JOIN patches USING (id) WHERE len(entropies) > 2")
    assert row["entropies"] == pytest.approx(blt_entropies(blt, TEXT.encode()), abs=0.004)
    assert load_patcher(project.store)(TEXT) == row["patch_lengths"]


def misname(weights):
    return {key.replace("layers.1.", "layer.1."): tensor for key, tensor in weights.items()}


@pytest.mark.parametrize(
    ("layout", "edit", "message"),
    [
        ("hub", misname, "layer.1.attention.wk.weight is not one of"),
        ("transformers", misname, "model.patcher.layers.1.input_layernorm.weight is missing"),
        ("native", lambda weights: weights | {"output.bias": torch.ones(260)}, "output.bias is not one of"),
        ("hub", lambda weights: weights | {"norm.weight": torch.ones(1)}, "norm.weight is [1], and should be [32]"),
        ("hub", lambda weights: weights | {"norm.weight": torch.ones(32) / 0}, "not finite"),
        ("native", lambda weights: weights | {"hook": pytest.skip}, "never unpickled"),
    ],
)
def test_a_wrong_checkpoint_is_refused_by_name(project, blt, layout, edit, message):
    write_checkpoint(blt, layout, project.root / "model", edit)
    assert message in project.try_build("entropy_model")["entropy_model"].state.reason


@pytest.mark.parametrize(
    ("layout", "file"), [("hub", "model.safetensors"), ("hub", "config.json"), ("native", "consolidated.pth")]
)
def test_a_cut_or_absent_file_gives_one_message(project, blt, layout, file):
    path = write_checkpoint(blt, layout, project.root / "model") / file
    for damage in (lambda: path.write_bytes(path.read_bytes()[:50]), path.unlink):
        damage()
        assert project.try_build("entropy_model")["entropy_model"].state.reason.startswith("cannot load an entropy")


def test_a_folder_is_keyed_by_its_content(project, blt):
    folder = write_checkpoint(blt, "hub", project.root / "model")
    project.build("entropies")
    folder = folder.rename(project.root / "moved")
    assert not work_done(project.configure(entropy={"pretrained": "moved"}).build("entropies"))
    write_checkpoint(blt, "hub", folder, lambda weights: weights | {"norm.weight": torch.ones(32)})
    assert set(work_done(project.build("entropies"))) == {"entropy_model", "entropies[a]"}


def test_a_hub_model_is_read_at_one_commit_and_only_once(project, blt, monkeypatch):
    folder, asked = write_checkpoint(blt, "transformers-sharded", project.root / "abc123"), []

    def download(repository, name, revision):
        asked.append((repository, revision))
        if not (folder / name).exists():
            raise RemoteEntryNotFoundError.__new__(RemoteEntryNotFoundError)
        return str(folder / name)

    monkeypatch.setattr("data_assets.sources.remote.models.hf_hub_download", download)
    project.configure(entropy={"pretrained": "someone/model"}).build("entropy_model")
    project.build("patches")
    assert asked == [("someone/model", None)] + [("someone/model", "abc123")] * 4
