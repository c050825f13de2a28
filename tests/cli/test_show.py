import re
from itertools import accumulate, pairwise

import pytest
import tokenizers
from click.testing import CliRunner

from data_assets.cli.main import cli
from data_assets.sources import lineage
from tests.support.text import prose
from tests.support.workspace import Workspace

PLAIN = "the river carries a lantern to the quiet harbour"
HOSTILE = "\x1b]0;title\x07\x1b[2J[bold]red[/bold] \u202e │ 日本語🙂\r\n\tend </s>"
LONG = "orchard 日本語 " * 5000


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("show"))
    workspace.write("other/a.jsonl", prose(50, seed=1))
    workspace.write("data/a.jsonl", [PLAIN, {"text": HOSTILE, "note": "\u202e\x9b"}, LONG, PLAIN, "", *prose(50)])
    sources = {"data": {"path": "data"}, "other": {"path": "other"}}
    workspace.configure(sources=sources, selection={"dedup": "exact"}, tokenizers={"bpe": {"vocab_size": 400}}).build()
    return workspace


def id_of(workspace, row, file="a.jsonl"):
    where = f"partition = 'data' AND source_file = '{file}' AND source_row = {row}"
    return workspace.column(f"SELECT id FROM documents WHERE {where}", failed=True)[0]


def show(workspace, document_id, *options, env=None):
    plain = {"FORCE_COLOR": None, "NO_COLOR": None, "TERM": "xterm-256color"}
    arguments = ["show", document_id, "-c", str(workspace.file), *options]
    return CliRunner().invoke(cli, arguments, env=plain | (env or {}), catch_exceptions=False).stdout


def test_it_traces_origin_and_versions_and_marks_the_stored_tokens_and_patches(project):
    document_id, states = id_of(project, 1), project.states()
    output = show(project, document_id)
    assert re.search(r"^file +a.jsonl, row 1$", output, re.MULTILINE)
    assert re.search(r"^selection +kept$", output, re.MULTILINE)
    assert states["raw[data]"].manifest.sources[0].hash in output
    for asset in ("tokenizer/bpe", "entropy_model", "patcher"):
        assert re.search(f"{asset} +version {states[asset].manifest.data_version[:12]}", output)

    folder = project.store.objects.path(states["tokenizer/bpe"].manifest.parts[0].files["tokenizer"])
    reference = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    assert "│".join(reference.encode(PLAIN).tokens).replace("Ġ", " ") in output.splitlines()
    (lengths,) = project.column(f"SELECT patch_lengths FROM patches WHERE id = '{document_id}'")
    symbols = ["<bos>", *PLAIN, "<eos>"]
    patches = ("".join(symbols[start:stop]) for start, stop in pairwise(accumulate(lengths, initial=0)))
    assert "│".join(patches) in output.splitlines()


def test_a_dropped_document_names_its_reason_and_survivor(project):
    output = show(project, id_of(project, 4))
    assert f"dropped: duplicate of {id_of(project, 1)}" in output
    assert PLAIN in output
    assert "outdated" not in output


@pytest.mark.parametrize("env", [{}, {"FORCE_COLOR": "1"}, {"FORCE_COLOR": "1", "NO_COLOR": "1"}])
def test_no_text_can_steer_the_terminal(project, env):
    output = show(project, id_of(project, 2), env=env)
    text, shades = re.subn(r"\x1b\[[\d;]+m", "", output)
    assert bool(shades) == (env == {"FORCE_COLOR": "1"})
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", text)
    assert re.sub("[│·]", "", text).count("日本語🙂\\r↵\n⇥end </s>") == 2


def test_a_long_document_is_cut_unless_all_is_asked_for_and_an_empty_one_shows(project):
    assert "the first 1,500 of 90,000 bytes" in (start := show(project, id_of(project, 3)))
    assert "<eos>" not in start
    assert re.sub("[│·]", "", show(project, id_of(project, 3), "--all")).count(LONG) == 2
    assert "<bos>│<eos>" in show(project, id_of(project, 5))


def test_an_unknown_id_gives_one_message(project):
    result = project.run("show", "x' OR '1", check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert "there is no document" in result.stderr


def test_it_opens_few_chunks_and_tells_of_outdated_and_failed_builds(workspace, monkeypatch):
    monkeypatch.setattr("data_assets.sources.file_groups.ALONE_BYTES", 0)
    for number in range(10, 30):
        workspace.write(f"data/{number}.jsonl", [f"{PLAIN} {number}"])
    workspace.configure(sources={"data": {"path": "data"}}, tokenizers={"bpe": {"vocab_size": 300}}).build("shards")
    document_id, opened, read = id_of(workspace, 1, "25.jsonl"), set(), lineage.tables.read_parquet
    with monkeypatch.context() as patch:
        patch.setattr(lineage.tables, "read_parquet", lambda path, *rest: opened.add(path) or read(path, *rest))
        assert lineage.find_document(workspace.store, document_id)[1].text == f"{PLAIN} 25"
    assert len(opened) <= 3

    workspace.write("data/25.jsonl", ["edited"])
    workspace.build("selection")
    assert re.search(r"shards/bpe +outdated.*\n\nedited", show(workspace, document_id))
    workspace.write("data/new.jsonl", b'{"text": "new"}\nbroken\n')
    workspace.try_build("chunks")
    assert "failed few_rejects" in show(workspace, id_of(workspace, 1, "new.jsonl"))


def test_a_special_token_has_its_own_name(workspace):
    workspace.write("data/a.jsonl", [PLAIN])
    tokenizer = {"t5": {"pretrained": "google-t5/t5-small"}}
    workspace.configure(sources={"data": {"path": "data"}}, tokenizers=tokenizer, patches=False).build()
    assert re.search(r"│</s>$", show(workspace, id_of(workspace, 1)), re.MULTILINE)
