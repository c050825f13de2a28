import re
from pathlib import Path

import datasets

from tests.support.text import code, prose

PAGE = Path(__file__).parents[2] / "docs" / "loading.md"


def test_the_snippets_run(workspace, monkeypatch):
    workspace.write("python.jsonl", code(60))
    workspace.write("prose.jsonl", prose(80))
    sources = {name: {"path": f"{name}.jsonl"} for name in ("python", "prose")}
    workspace.configure(sources=sources, tokenizers={"bpe": {"vocab_size": 400}}).build()
    monkeypatch.chdir(workspace.root)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", workspace.root / "datasets")
    names = {}
    for snippet in re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL):
        exec(snippet, names)
    assert {"resumed", "state", "model", "record", "dataset"} <= names.keys()
