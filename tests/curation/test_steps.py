"""Steps as a user writes them, and what follows from their results."""

import base64
import re
import textwrap
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import xxhash
import yaml
from tokenizers import Tokenizer

from data_assets.curation import step_units
from tests.support.text import prose
from tests.support.workspace import work_done

CODE = """
from data_assets import Drop

def shout(text, suffix):
    return None if "skip" in text else text.upper() + suffix

def measure(text, meta):
    return {"words": len(text.split()), "stars": meta.get("stars")}

def starred(size):
    return size["stars"] != 0 or Drop("no_stars")
"""
STEPS = {
    "loud": {"map": "mine.py:shout", "with": {"suffix": "!"}},
    "size": {"annotate": "mine.py:measure"},
    "long": {"where": "size.words > 1"},
    "liked": {"filter": "mine.py:starred"},
}
ROWS = [
    {"text": "one two", "stars": 3},
    {"text": "skip me", "stars": 3},
    {"text": "three", "stars": 1},
    {"text": "four five", "stars": 0},
    {"text": "One Two"},
]


@pytest.fixture
def project(workspace):
    workspace.write("mine.py", CODE)
    workspace.write("a/a.jsonl", ROWS)
    workspace.write("b/a.jsonl", prose(40))
    sources = {"a": {"path": "a"}, "b": {"path": "b"}}
    return workspace.configure(sources=sources, steps=STEPS, tokenizers={"bpe": {"vocab_size": 300}})


@pytest.fixture
def one_step(workspace):
    def configure(kind, source, rows=("a", "b", "c"), **keys):
        workspace.write("mine.py", textwrap.dedent(source))
        workspace.write("a/a.jsonl", list(rows))
        return workspace.configure(sources={"a": {"path": "a"}}, steps={"own": {kind: "mine.py:step", **keys}})

    return configure


@pytest.fixture
def tiny_chunks(monkeypatch):
    monkeypatch.setattr("data_assets.sources.chunking.CHUNK_DOCUMENTS", 2)


def steps_run(workspace):
    return {name: units for name, units in work_done(workspace.build("selection")).items() if name.startswith("steps")}


def failure(workspace, **options):
    return workspace.try_build("selection", **options)["steps/own[a]"].state.reason


def test_each_kind_and_the_views(project):
    project.build("selection")
    columns = "text, original_text, size"
    assert project.sql(f"SELECT {columns} FROM kept WHERE partition = 'a' ORDER BY source_row") == [
        {"text": "ONE TWO!", "original_text": "one two", "size": {"words": 2, "stars": 3}},
        {"text": "ONE TWO!", "original_text": "One Two", "size": {"words": 2, "stars": None}},
    ]
    query = "SELECT text, step, reason FROM dropped JOIN documents USING (id) ORDER BY source_row"
    assert [tuple(row.values()) for row in project.sql(query)] == [
        ("skip me", "loud", "loud"),
        ("THREE!", "long", "long"),
        ("FOUR FIVE!", "liked", "liked_no_stars"),
    ]
    for row in project.sql("SELECT text, bytes, text_hash FROM documents"):
        assert (row["bytes"], row["text_hash"]) == (
            len(row["text"].encode()),
            xxhash.xxh3_128_digest(row["text"].encode()),
        )


def test_all_that_follows_has_the_rewritten_text(project, tmp_path):
    steps = project.config.pop("steps")
    project.configure(validation_fraction=0.3).build("selection")
    places = {row["id"]: row["split"] for row in project.sql("SELECT id, split FROM documents")}
    project.configure(steps=steps, selection={"dedup": "near"}).build()
    kept = {row["id"]: row for row in project.sql("SELECT id, split, text FROM kept")}
    assert all(row["text"].isupper() and row["split"] == places[name] for name, row in kept.items())
    assert project.column("SELECT reason FROM dropped WHERE step = 'selection' AND partition = 'a'") == ["duplicate"]
    project.run("export", "parquet", str(out := tmp_path / "out"))
    tokenizer = Tokenizer.from_file(str(next(out.rglob("tokenizer.json"))))
    exported = [row for file in out.rglob("*.parquet") for row in pq.read_table(file).to_pylist()]
    assert {row["id"]: tokenizer.decode(row["input_ids"]) for row in exported} == {
        n: r["text"] for n, r in kept.items()
    }
    assert all(row["text"] == kept[row["id"]]["text"] and "original_text" not in row for row in exported)
    assert all(row["size"]["words"] == len(row["text"].split()) for row in exported)
    assert len({pq.read_schema(file) for file in out.rglob("*.parquet")}) == 1
    patched = project.sql("SELECT id, list_sum(patch_lengths) - 2 AS bytes FROM patches")  # Less BOS and EOS.
    assert {row["id"]: row["bytes"] for row in patched} == {n: len(r["text"].encode()) for n, r in kept.items()}


def test_redacted_text_is_in_no_export(workspace, tmp_path):
    workspace.write("a/a.jsonl", [f"{text} Write to secret{n}@hidden.org." for n, text in enumerate(prose(30))])
    quoting = "def quote(text): return {'all': text, 'last': text.split()[-2:], 'n': 1} if '0@' not in text else None"
    workspace.write("mine.py", quoting)
    steps = {"quoted": {"annotate": "mine.py:quote"}, "private": {"map": "redact_pii"}}
    tokenizers = {"bpe": {"vocab_size": 2000}}
    workspace.configure(sources={"a": {"path": "a"}}, steps=steps, tokenizers=tokenizers, patches=False).build()
    workspace.run("export", "parquet", str(out := tmp_path / "out"))
    assert "secret" not in next(out.rglob("tokenizer.json")).read_text()
    rows = pq.read_table(out / "train").to_pylist()
    assert "hidden.org" not in str(rows)
    redacted = {"all": rows[1]["text"], "last": ["to", "email@example.com."], "n": 1}
    assert [row["quoted"] for row in rows[:2]] == [None, redacted]
    assert not any("hidden.org" in text for text in workspace.open().dataset(text=True)["text"])


def test_an_edit_redoes_only_what_it_changes(project):
    project.build("selection")
    project.write("mine.py", CODE + "\n# A comment.\ndef unused():\n    pass\n")
    assert {state.condition for name, state in project.states().items() if name.startswith("steps")} == {"fresh"}

    project.configure(steps=STEPS | {"long": {"where": "size.words > 0"}})
    assert set(steps_run(project)) == {"steps/long[a]", "steps/long[b]", "steps/liked[a]"}

    project.write("mine.py", CODE.replace("text.upper()", "text.replace('four', 'six').upper()"))
    ran = steps_run(project)
    assert {name for name in ran if name.endswith("[b]")} == {"steps/loud[b]"}
    assert "steps/size[a]" in ran
    assert "SIX FIVE!" in project.column("SELECT text FROM documents")


def test_a_new_file_runs_only_its_own_chunks(one_step, tiny_chunks):
    workspace = one_step("map", "def step(text): return text * 2", rows="abcdef")
    assert steps_run(workspace) == {"steps/own[a]": 3}
    workspace.write("a/b.jsonl", ["g"])
    assert steps_run(workspace) == {"steps/own[a]": 1}


@pytest.mark.parametrize("processes", [False, True])
def test_imported_modules_and_inputs_count(one_step, processes):
    source = """
        from pathlib import Path
        def step(text):
            from lib.words import ENDING
            return text + ENDING + Path(__file__).with_name("more.txt").read_text()
    """
    workspace = one_step("map", source, rows="a", inputs="more.txt")
    for ending, more in [("1", "x"), ("2", "x"), ("2", "y")]:
        workspace.write("lib/words.py", f"ENDING = '{ending}'")
        workspace.write("more.txt", more)
        workspace.build("selection", processes=processes)
        assert workspace.column("SELECT text FROM kept") == [f"a{ending}{more}"]


def test_an_import_that_cannot_be_seen_is_refused(one_step):
    workspace = one_step("map", "import importlib\ndef step(text): return importlib.import_module('hid').X")
    workspace.write("hid.py", "X = 'x'")
    assert "List that file in its `inputs`" in failure(workspace)


def test_a_class_is_made_once_and_batches_are_arrow(one_step, tiny_chunks):
    source = """
        import pyarrow.compute as pc
        class step:
            made = 0
            def __init__(self, extra):
                step.made += 1
                self.extra = extra
            def __call__(self, text):
                return pc.add(pc.utf8_length(text), self.extra * step.made)
    """
    workspace = one_step("annotate", source, ["a", "bb", "ccc"], batched=True, gpus=1, **{"with": {"extra": 10}})
    workspace.build("selection")
    assert workspace.column("SELECT own FROM kept ORDER BY source_row") == [11, 12, 13]


def test_an_annotations_type_does_not_depend_on_the_chunk(one_step, tiny_chunks):
    source = "def step(text): return {'a': None, 'b': {'n': 1}, 'c': {'n': 0.5, 'tags': ['x']}}[text]"
    workspace = one_step("annotate", source, rows="aabbcc")
    workspace.configure(selection={"where": "own.n IS NULL OR own.n < 1"}).build("selection")
    assert workspace.column("SELECT own.n FROM documents ORDER BY source_row") == [None, None, 1, 1, 0.5, 0.5]
    assert workspace.column("SELECT text FROM kept ORDER BY source_row") == list("aacc")


@pytest.mark.parametrize(
    ("kind", "bad", "keys", "message"),
    [
        ("map", "1 / 0", {}, "ZeroDivisionError"),
        ("map", "exit(3)", {}, "SystemExit"),
        ("map", "7", {}, "it returned int"),
        ("map", "'\\ud800'", {}, "cannot be stored"),
        ("filter", "None", {}, "a filter returns True or False"),
        ("annotate", "[1]", {}, "cannot be stored"),
        ("annotate", "__import__('data_assets').Drop('no')", {}, "cannot drop a document"),
        ("map", "1 / 0", {"batched": True}, "ZeroDivisionError"),
    ],
)
def test_a_failure_names_the_step_and_the_document_and_displaces_nothing(one_step, kind, bad, keys, message):
    good = "True" if kind == "filter" else "t"
    step = "\ndef step(text): return " + ("[one(t) for t in text.to_pylist()]" if keys else "one(text)")
    workspace = one_step(kind, f"def one(t): return {good}{step}", **keys)
    workspace.build("selection")
    (culprit,) = workspace.column("SELECT id FROM kept WHERE text = 'b'")
    workspace.write("mine.py", f"def one(t): return {bad} if t == 'b' else {good}{step}")
    reason = failure(workspace)
    assert f"step own failed on document {culprit}:" in reason
    assert message in reason
    assert ('mine.py", line 1, in one' in reason) == (message in ("ZeroDivisionError", "SystemExit"))
    assert "data_assets/curation" not in reason
    assert workspace.column("SELECT text FROM kept ORDER BY source_row") == ["a", "b", "c"]


def test_a_step_that_kills_its_worker_is_named(one_step):
    workspace = one_step("map", "import os\ndef step(text): return os._exit(1) if text == 'b' else text")
    reason = failure(workspace, processes=True)
    (culprit,) = workspace.column("SELECT id FROM documents WHERE text = 'b'")
    assert f"step own was on document {culprit} when its worker died" in reason


@pytest.mark.parametrize(
    ("source", "keys", "message"),
    [
        ("def stepp(text): pass", {}, "did you mean"),
        ("def step(txet): pass", {}, "neither in `with` nor a column"),
        ("def step(text, width=1): pass", {"with": {"widht": 2}}, "has no setting 'widht'"),
        ("class step:\n def __init__(self, size): pass\n def __call__(self): pass", {}, "needs the setting 'size'"),
        ("def step(text) pass", {}, "mine.py, line 1"),
        ("def step(text): pass", {"partitions": "b*"}, "no partition matches"),
        ("def step(text): pass", {"inputs": "gone.txt"}, "gone.txt does not exist"),
    ],
)
def test_mistakes_are_explained(one_step, source, keys, message):
    result = one_step("map", source, **keys).run("build", "--select", "selection", check=False)
    assert result.returncode
    assert message in " ".join((result.stdout + result.stderr).split())


def test_the_examples_in_the_docs_run(workspace):
    page = (Path(__file__).parents[2] / "docs" / "steps.md").read_text()
    workspace.write("my_steps.py", "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)))
    workspace.write("words.txt", "spam\n")
    workspace.write("a.jsonl", ["short", "Spam! " * 50, "word " * 50])
    first, second = (yaml.safe_load(block)["steps"] for block in re.findall(r"```yaml\n(.*?)```", page, re.DOTALL))
    steps = {"tidy": first["tidy"], "long": {"filter": "my_steps.py:long_enough"}, **second}
    workspace.configure(sources={"a": {"path": "a.jsonl"}}, steps=steps).build("selection")
    assert workspace.column("SELECT reason FROM dropped ORDER BY id") == ["long_too_short", "clean"]
    assert workspace.column("SELECT text FROM kept") == [textwrap.fill("word " * 50, 80)]


def test_other_partitions_pass_through(project):
    outcomes = project.configure(steps={"loud": STEPS["loud"] | {"partitions": "a*"}}).build("selection")
    assert project.column("SELECT DISTINCT partition FROM kept WHERE text <> original_text") == ["a"]
    step, manifests = project.project.assets["steps/loud"], [outcomes[f"steps/loud[{k}]"].state.manifest for k in "ab"]
    assert [bool(step.details(manifest)) for manifest in manifests] == [True, False]
    assert step.summary(manifests) == "44 documents, 1 dropped, 4 changed"


def test_a_change_at_the_end_of_a_long_line_is_shown():
    assert step_units.changes("a" * 500 + " END", "a" * 500) == f"- {'a' * 40} END\n+ {'a' * 40}"


def test_show_gives_annotations_and_changes(project):
    project.build("selection")
    (name,) = project.column("SELECT id FROM documents WHERE original_text = 'four five'")
    shown = project.run("show", name).stdout
    places = [shown.index(part) for part in ("- four five", "+ FOUR FIVE!", "'words': 2", "dropped: liked_no_stars")]
    assert places == sorted(places)


def test_a_steps_page_has_examples_and_a_histogram_of_each_number(project):
    states = {name: outcome.state for name, outcome in project.build("selection").items()}
    loud, size = (
        dict(project.project.assets[f"steps/{name}"].plots(states[f"steps/{name}[a]"].manifest))
        for name in ("loud", "size")
    )
    assert [(row["what"], row["text"]) for row in loud["examples"][:2]] == [
        ("loud", "skip me"),
        ("changed", "- one two\n+ ONE TWO!"),
    ]
    assert size.keys() == {"examples", "size.words", "size.stars"}
    assert ">75%<" in base64.b64decode(size["size.words"].markdown.partition(",")[2][:-1]).decode()


def test_a_document_that_is_dropped_with_no_reason_blocks(one_step, monkeypatch):
    drops = step_units.drops
    monkeypatch.setattr(step_units, "drops", lambda *given: drops(*given)[1:])
    assert "rows_add_up" in failure(one_step("filter", "def step(text): return text == 'a'"))


def test_a_step_that_drops_everything_warns(one_step):
    workspace = one_step("filter", "def step(text): return False")
    workspace.build("steps")
    assert workspace.column("SELECT name FROM checks WHERE NOT passed") == ["keeps_documents"]


def test_a_credential_reaches_its_step_and_not_the_store(one_step):
    for secret in ("first-secret", "the-second-secret"):
        workspace = one_step("annotate", "def step(api_key): return len(api_key)", **{"with": {"api_key": secret}})
        workspace.build("selection")
        assert workspace.column("SELECT DISTINCT own FROM kept") == [len(secret)]
    assert not any(b"-secret" in path.read_bytes() for path in workspace.store.root.rglob("*") if path.is_file())
