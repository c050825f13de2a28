"""`init` writes a config that builds as it is written."""

import pytest
import yaml
from click.testing import CliRunner

from data_assets.cli.main import cli
from tests.support.text import code, prose


@pytest.fixture
def init(corpus, monkeypatch):
    monkeypatch.chdir(corpus.root)

    def init(*paths):
        CliRunner().invoke(cli, ["init", *paths], catch_exceptions=False)
        corpus.build("chunks")
        return yaml.safe_load(corpus.file.read_text())

    return init


def test_a_repository_gets_a_partition_for_each_language_and_no_secret(corpus, init):
    taken = {"a.py": "python", "tests/b.py": "python", "store/c.c": "c", "store/c.h": "c", "README.md": "prose"}
    for name in [*taken, ".env", ".venv/d.py", "build/e.py", "web/node_modules/f.js", "requirements.txt"]:
        corpus.write(name, code(1)[0])
    corpus.write("package.json", '{"name": "x"}' + " " * 5000)
    corpus.write("tests/fixture.jsonl", ["a"])
    corpus.write(".gitignore", "build/\n")
    sources = init()["sources"]
    assert {name: key.rpartition("-")[2] for name, key in corpus.rows("source_file", "partition")} == taken
    assert {source.get("language") for source in sources.values()} == {"python", "c", None}


def test_data_folders_are_partitioned_by_domain_and_not_by_split(corpus, init):
    for name in (
        "all/python/a",
        "all/news/a",
        "my pile/train/00",
        "my pile/val/00",
        "x/no/a",
        "y/no/a",
        "odd/1",
        "odd/test",
    ):
        corpus.write(f"{name}.jsonl", prose(20))
    corpus.write("all/README.md", "About the data.")
    corpus.write("all/fetch.py", "pass")
    corpus.write("essays/one.txt", "An essay.")
    corpus.write("2024.csv", "text\na\n")
    init("all", "my pile", "x/no", "y/no", "odd", "essays", "2024.csv")
    assert set(corpus.rows("partition", "split")) == {
        *((key, "train") for key in ("all-python", "all-news", "my-pile", "no", "no_2", "odd", "essays", "2024")),
        ("my-pile", "validation"),
        ("odd", "test"),
    }


def test_a_gpu_gets_the_transformer(corpus, init, monkeypatch):
    monkeypatch.setattr("data_assets.cli.scaffolding.visible_gpus", lambda: ["0"])
    corpus.write("a.jsonl", ["a"])
    assert init("a.jsonl")["entropy"] == {"model": "transformer", "size": "small"}


def test_the_commented_defaults_are_the_defaults(corpus, init):
    corpus.write("a.jsonl", ["a"])
    init("a.jsonl")
    before = corpus.project.config.model_dump()
    head, _, defaults = corpus.file.read_text().partition("# These are the defaults.\n")
    corpus.file.write_text(head + "".join(line[2:] for line in defaults.splitlines(keepends=True)))
    assert corpus.project.config.model_dump() == before


@pytest.mark.parametrize(("paths", "named"), [([], True), ([".", "data"], False)])
def test_data_files_among_code_are_named_unless_a_source_takes_them(corpus, monkeypatch, paths, named):
    monkeypatch.chdir(corpus.root)
    corpus.write("a.py", "".join(code(9)))
    corpus.write("data/notes.jsonl", ["a"])
    assert ("In no source: data/notes.jsonl." in CliRunner().invoke(cli, ["init", *paths]).output) == named
