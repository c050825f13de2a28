"""docs/datatrove.md against datatrove's source, and against the product."""

import ast
import gzip
import re
import shlex
from importlib.util import find_spec
from pathlib import Path

import pytest
import yaml

from data_assets.curation.step_calls import parameters
from data_assets.curation.step_code import BUILT_IN, find_code
from tests.support.text import prose

PAGE = (Path(__file__).parents[1] / "docs" / "datatrove.md").read_text()
# Each row of a table of blocks: its heading, datatrove's names, and what stands for them here.
ROWS = [
    (section.partition("\n")[0], re.findall(r"`(\w+)`", blocks), here)
    for section in PAGE.split("\n## ")[1:]
    for blocks, here in re.findall(r"^\| (`.*?) \| (?:`(.*?)`|\*\*None\*\*)", section, re.MULTILINE)
]
KEYS = {
    "Readers": "sources",
    **dict.fromkeys(["Extractors", "Filters", "Formatters"], "steps"),
    **dict.fromkeys(["Deduplication", "Decontamination"], "selection"),
    "Executors": "compute",
}
SNIPPETS = {blocks[0]: (KEYS[heading], yaml.safe_load(here)) for heading, blocks, here in ROWS if here[:1] == "{"}


def test_every_block_of_datatrove_is_listed_once():
    root = Path(find_spec("datatrove").origin).parent
    files = [file for file in [*root.glob("pipeline/*/*.py"), *root.glob("executor/*.py")] if "base" not in file.stem]
    classes = [node for file in files for node in ast.parse(file.read_text()).body if isinstance(node, ast.ClassDef)]
    bases = re.compile(r"PipelineStep\w*|PipelineExecutor|Base(?!Exception|Model)\w+|\w+Writer")
    blocks = [node.name for node in classes if any(bases.fullmatch(ast.unparse(base)) for base in node.bases)]
    assert sorted(name for _, names, _ in ROWS for name in names) == sorted(blocks)


@pytest.mark.parametrize("block", SNIPPETS)
def test_each_snippet_loads(workspace, block):
    key, snippet = SNIPPETS[block]
    workspace.configure(sources={"old": {"path": "old"}})
    workspace.configure(**{key: {"mine": snippet} if key in ("sources", "steps") else snippet})
    given = workspace.project.config.model_dump(by_alias=True, exclude_unset=True)[key]
    assert given.get("mine", given).keys() == snippet.keys()


@pytest.mark.slow
def test_the_steps_and_commands_run(workspace):
    steps = {block: snippet for block, (key, snippet) in SNIPPETS.items() if key == "steps"}
    for step in steps.values():
        kind, target = next(iter(step.items()))
        if target in BUILT_IN:
            assert parameters(find_code(kind, target, workspace.root), step.get("with", {}))

    long = "é" * 200
    pages = [f"{long}\n{long}\n* * *\n{long}", f"{long}\n{long}\n{long[1:]}", long * 3, f"{long}\n" * 3 + "lorem ipsum"]
    workspace.write("a.jsonl", pages)
    workspace.write("b.jsonl", prose(400))
    workspace.write("my_steps.py", re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1])
    workspace.configure(
        sources={name: {"path": f"{name[0]}.jsonl"} for name in ("a-ours", "a-theirs", "b")},
        steps={
            "ours": steps["C4ParagraphFilter"] | {"partitions": "a-ours"},
            "theirs": {"filter": "my_steps.py:Paragraphs", "partitions": "a-theirs"},
            "symbols": {"map": "my_steps.py:SymbolLines", "partitions": "a-theirs"},
            "regex": steps["RegexFilter"],
            "sample": steps["SamplerFilter"] | {"partitions": "b"},
            "lang": steps["LanguageFilter"],
        },
        tokenizers={"bpe": {"vocab_size": 300}},
        patches=False,
    ).build()
    kept = workspace.column("SELECT text FROM kept WHERE partition <> 'b' ORDER BY partition")
    assert kept == [pages[0], "\n".join([long] * 3)]
    assert 160 < len(workspace.column("SELECT id FROM kept WHERE partition = 'b'")) < 240

    for command in (here for _, _, here in ROWS if here.startswith("data-assets ")):
        workspace.run(*shlex.split(command)[1:])
    written = gzip.decompress((workspace.root / "kept.jsonl.gz").read_bytes()).splitlines()
    assert len(written) == len(workspace.column("SELECT id FROM kept"))
