import shutil

import pytest
import tokenizers

from tests.support.text import WORDS, code, prose
from tests.support.workspace import Workspace


def write_word_tokenizer(folder):
    """Lossy, unlike a trained one: it lower-cases, and knows few words."""
    vocabulary = {word: index for index, word in enumerate(["[UNK]", "</s>", ".", *WORDS])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "[UNK]"))
    tokenizer.normalizer = tokenizers.normalizers.Lowercase()
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(["[UNK]", "</s>"])
    folder.mkdir()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"unk_token": "[UNK]", "eos_token": "</s>"}')


@pytest.fixture(scope="session")
def clean(tmp_path_factory):
    """Two partitions and two tokenizers, so that a query which is not narrowed to its own finds too much."""
    workspace = Workspace(tmp_path_factory.mktemp("clean"))
    for name in ("one", "two"):
        workspace.write(f"{name}/a.jsonl", [*code(60, seed=name), *prose(60, seed=name)])
    write_word_tokenizer(workspace.root / "words")
    workspace.configure(
        sources={name: {"path": name, "language": "python"} for name in ("one", "two")},
        tokenizers={"bpe": {"vocab_size": 500, "structure": True}, "other": {"vocab_size": 450}},
    ).build()
    return workspace


@pytest.fixture
def built(clean, workspace):
    shutil.copytree(clean.root, workspace.root, dirs_exist_ok=True)
    return workspace.configure(**clean.config)


@pytest.fixture
def failure(built):
    """Build an asset, and give the verdict of a check that must fail in partition `one`."""

    def find(asset, name):
        node = asset if built.project.is_fitted(asset) else f"{asset}[one]"
        state = built.try_build(asset.partition("/")[0])[node].state
        assert state.manifest, state.reason
        (verdict,) = (verdict for verdict in state.manifest.verdicts if verdict.name == name)
        assert not verdict.passed, verdict.detail
        assert (state.condition == "failed") == bool(state.manifest.failures)

        rows = built.column(f"SELECT concat_ws(' | ', *COLUMNS(*)) FROM (\n{verdict.sql}\n)", failed=True)
        assert rows
        assert sorted(rows)[:5] == sorted(verdict.examples)
        assert " found in " not in verdict.detail or verdict.detail.startswith(f"{len(rows)} found")
        return verdict

    return find
