import subprocess

from tests.support.text import prose


def test_all_that_git_ignores_stays_out(workspace, monkeypatch):
    for name in ("kept.py", "private.py", "personal.py", "sub/kept.py", "sub/private.py"):
        workspace.write(f"repo/{name}", "x = 1\n")
    monkeypatch.setenv(
        "GIT_CONFIG_GLOBAL", str(workspace.write("gitconfig", f"[core]\nexcludesFile={workspace.root}/mine"))
    )
    workspace.write("mine", "personal.py\n")
    subprocess.run(["git", "init", "-q"], cwd=workspace.root / "repo", check=True)
    workspace.write("repo/.git/info/exclude", "private.py\n")
    command = ["git", "ls-files", "--others", "--exclude-standard"]
    expected = subprocess.check_output(command, cwd=workspace.root / "repo", text=True).split()

    sources = {"all": {"path": "repo", "files": "*.py"}, "sub": {"path": "repo/sub", "files": "*.py"}}
    workspace.configure(sources=sources).run("build", "--select", "chunks")
    found = workspace.sql(
        "SELECT list(source_file ORDER BY source_file) AS files FROM documents GROUP BY partition ORDER BY partition"
    )
    assert [row["files"] for row in found] == [expected, ["kept.py"]] == [["kept.py", "sub/kept.py"], ["kept.py"]]


def test_an_export_inside_a_source_is_no_part_of_it(workspace):
    workspace.write("a.jsonl", prose(20))
    workspace.configure(sources={"a": {"path": "."}}, tokenizers={"bpe": {"vocab_size": 300}}).build("shards")
    workspace.run("export", "parquet", "out")
    workspace.build("chunks")
    assert workspace.column("SELECT count(*) FROM documents") == [20]


def test_status_names_the_files_that_a_user_may_have_expected(workspace):
    for name in ("a.jsonl", "b.xlsx", "\udcff.lz4", ".hidden.jsonl"):
        workspace.write(f"data/{name}", ["text"])
    workspace.configure(sources={"a": {"path": "data"}}).build("raw")
    (line,) = [line for line in workspace.run("status").stdout.splitlines() if "not data" in line]
    assert line.split() == ["a", "not", "data", "2", "b.xlsx,", "\\udcff.lz4"]
