import pytest

from data_assets.machine import silence_telemetry
from tests.support.text import code, prose

silence_telemetry()


@pytest.fixture
def workspace(tmp_path):
    from tests.support.workspace import Workspace  # Not above: a bare GPU node lacks what this imports.

    return Workspace(tmp_path)


@pytest.fixture
def small(workspace):
    """Two partitions and a small tokenizer, not yet built."""
    workspace.write("code/a.jsonl", code(60))
    workspace.write("prose/a.jsonl", prose(80))
    return workspace.configure(
        sources={"code": {"path": "code", "language": "python"}, "prose": {"path": "prose"}},
        tokenizers={"bpe": {"vocab_size": 400}},
    )
