import shutil
import subprocess

import pytest

from data_assets.errors import UserError
from data_assets.sources.listing import LocalSource
from tests.support.formats import tar
from tests.support.text import jsonl

DATA = ["a.jsonl", "B.JSONL.GZ", "x [1]/c d.parquet", "2024-01/e.csv", "2024-01/deep/f.csv", "2024-02/g.txt"]
STRAYS = ["README.md", "README.txt", ".DS_Store", ".git/x.json", "dataset_info.json", "SHA256SUMS.txt", "load.py"]


def listed(location, *settings):
    return list(LocalSource(location, *settings).listing().stamps)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("", sorted(DATA)),
        ("a.jsonl", ["a.jsonl"]),
        ("x [1]", ["c d.parquet"]),
        ("x [1]/*.parquet", ["c d.parquet"]),
        ("*.jsonl*", ["B.JSONL.GZ", "a.jsonl"]),
        ("*/*.csv", ["2024-01/e.csv"]),
        ("**/*.{csv,txt}", ["2024-01/deep/f.csv", "2024-01/e.csv", "2024-02/g.txt"]),
        ("2024-0[2-9]", ["2024-02/g.txt"]),
        ("2024-{00..01}/deep", ["2024-01/deep/f.csv"]),
    ],
)
def test_a_path_is_a_file_a_folder_or_a_glob(corpus, path, expected):
    for name in DATA + STRAYS:
        corpus.write(f"data/{name}", "")
    corpus.write("data/.gitignore", "*")
    assert listed(corpus.root / "data" / path) == expected


@pytest.mark.skipif(not shutil.which("git"), reason="Git is the oracle")
@pytest.mark.parametrize("inside", ["", "src"])
def test_code_folders_leave_out_what_git_does(corpus, inside):
    corpus.write(
        ".gitignore",
        "# c\n*.log\n!keep.log\nbuild/\n/top.py\nsrc/gen/*\n!src/gen/b.py\n*.py[co]\n**/x/*.tmp\nsrc/x/*/\n!\n",
    )
    corpus.write("src/.gitignore", "secret*\r\n!a.log\r\n/b.py\r\n")
    for folder in ("", "src/", "src/gen/", "src/x/", "src/x/y/", "build/", "src/build/", "src/lib.log/"):
        for name in ("a.log", "keep.log", "top.py", "b.py", "b.pyc", "c.tmp", "secret.py"):
            corpus.write(folder + name, "")
    corpus.write("src/x/build", "a file, not a folder")
    subprocess.run(["git", "init", "-q"], cwd=corpus.root, check=True)
    command = ["git", "ls-files", "--others", "--exclude-per-directory=.gitignore"]
    tracked = subprocess.run(
        command, cwd=corpus.root / inside, capture_output=True, text=True, check=True
    ).stdout.split()
    assert listed(corpus.root / inside, ["**"]) == sorted(path for path in tracked if not path.endswith(".gitignore"))
    assert len(listed(corpus.root / "build", ["**"])) == 7  # Named outright.


def test_a_project_folder_gives_no_secret_environment_or_store(corpus, tmp_path_factory):
    for name in ("a.py", "test/b.py", ".env", ".venv/c.py", "env/pyvenv.cfg", "env/d.py", "vendor/e.py", "ignored.py"):
        corpus.write(name, name)
    corpus.write(".gitignore", "ignored.py\ndata_assets.yaml")
    (secret := tmp_path_factory.mktemp("home") / "key").write_text("secret")
    (corpus.root / "link.py").symlink_to(secret)
    corpus.source(path=".", files="**", exclude="vendor")
    assert corpus.rows("split", "text") == [("train", "a.py"), ("train", "test/b.py")]
    counts = corpus.manifest("raw[data]").counts
    assert {name.removeprefix("left_out:"): count for name, count in counts.items() if ":" in name} == {
        "hidden": 3,
        "virtual environment": 1,
        "excluded": 1,
        "ignored by Git": 2,
        "link": 1,
        "store": 1,
    }
    assert corpus.states()["raw[data]"].condition == "fresh"


def test_files_are_matched_by_their_own_names(corpus):
    for name in ("a.js", "lib/B.JS", "chart.js/README.md"):
        corpus.write(name, "")
    assert listed(corpus.root, ["*.js"]) == listed(corpus.root, ["**/*.js"]) == ["a.js", "lib/B.JS"]
    assert listed(corpus.root, ["/*.js"]) == ["a.js"]


def test_an_archive_of_code_is_opened_only_when_named(corpus):
    corpus.write("data/a.py", "loose")
    corpus.write("data/repo.tar", tar({"repo/test/b.py": b"packed", "repo/.env": b"secret", "repo/c.txt": b""}))
    assert corpus.source(files="*.py").rows("text") == ["loose"]
    for path in ("data/repo.tar", "data/*.tar"):
        assert corpus.source(path=path, files="*.py").rows("split", "text") == [("train", "packed")]


def test_links_to_data_are_followed_but_not_in_circles(corpus):
    corpus.write("blobs/more/b.jsonl", "")
    (corpus.root / "data").mkdir()
    (corpus.root / "data/a.jsonl").symlink_to(corpus.write("blobs/1f", ""))
    (corpus.root / "data/more").symlink_to(corpus.root / "blobs/more")
    (corpus.root / "blobs/more/back").symlink_to(corpus.root / "data")
    assert listed(corpus.root / "data") == ["a.jsonl", "more/b.jsonl"]


def test_a_name_that_is_not_utf8_is_shown(corpus):
    corpus.write("caf\udce9.jsonl", "")
    with pytest.raises(UserError, match=r"caf\\xe9.jsonl' is not UTF-8"):
        listed(corpus.root)


def test_with_a_format_files_of_any_ending_are_data(corpus, hub):
    files = {"AA/wiki_00": jsonl(["a"]), "part-0.c000": jsonl(["b"]), "_SUCCESS": b"", "README.md": b"Made up."}
    for name, content in files.items():
        corpus.write(f"data/{name}", content)
    corpus.write("a.tar", tar(files))
    hub.publish("made/up", files)
    hub.files = files
    for keys, texts in [
        ({}, ["a", "b"]),
        ({"path": "data/AA/wiki_00"}, ["a"]),
        ({"path": "a.tar"}, ["a", "b"]),
        ({"path": f"file://{corpus.root}/data"}, ["a", "b"]),
        ({"path": f"{hub.url}/files/AA/wiki_00"}, ["a"]),
        ({"hub": "made/up"}, ["a", "b"]),
    ]:
        assert "set `format`" in corpus.failure(**keys)
        assert corpus.source(format="jsonl", **keys).rows("text") == texts


@pytest.mark.parametrize(
    ("glob", "expected"),
    [("[id].js", ["d.js", "pages/[id].js"]), ("pages/", ["pages/[id].js"]), ("!a|b", ["!a|b"]), ("[!d].js", [])],
)
def test_only_the_documented_characters_are_special_in_a_glob(corpus, glob, expected):
    for name in ("d.js", "pages/[id].js", "!a|b", "z"):
        corpus.write(name, "")
    assert listed(corpus.root, [glob, "z"]) == [*expected, "z"]
