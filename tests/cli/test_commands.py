import json
import re
import subprocess
import sys
from unittest import mock

import dagster as dg
import pytest

from data_assets.cli.building import print_result, run_build
from data_assets.cli.display import print_table
from tests.support.workspace import InProcessWorkers


def test_build_status_and_sql(small):
    assert "not built yet" in small.run("build", "--dry-run").stdout
    assert not (small.root / "store").exists()
    assert "shards/bpe" in small.run("build").stdout
    assert small.run("build").stdout == "Everything is fresh.\n"
    assert {record["state"] for record in json.loads(small.run("status", "--json").stdout)} == {"fresh"}
    query = "SELECT partition, count(*) AS n, sum(1) AS total FROM shards GROUP BY ALL ORDER BY 1"
    assert json.loads(small.run("sql", query, "--json").stdout) == [
        {"partition": "code", "n": 60, "total": 60},
        {"partition": "prose", "n": 80, "total": 80},
    ]
    assert "\\x1b[31m[bold]" in small.run("sql", "SELECT chr(27) || '[31m[bold]'").stdout

    with dg.DagsterInstance.from_config(str(small.store.dagster_home)) as instance:
        assert [run.is_success for run in instance.get_runs()] == [True]
        assert instance.get_materialized_partitions(dg.AssetKey("shards_bpe")) == {"code", "prose"}
        assert not instance.telemetry_enabled

    small.write("code/b.jsonl", ["more"])
    report = small.configure(sources={"code": small.config["sources"]["code"]}).run("status").stdout
    assert "served until a build retires it: prose" in report
    assert "raw[code] outdated: new: b.jsonl" in report
    assert "tokenizer/bpe stays as it is, though code, prose changed" in report


def test_a_build_prints_no_more_for_more_partitions(workspace, capsys):
    for number in range(14):
        workspace.write(f"data/p{number:02}/a.jsonl", ["the same", "the same", f"text {number}"])
    workspace.configure(sources={"web": {"path": "data", "partition_by_folder": True}})
    with mock.patch("data_assets.engine.build.start_workers", InProcessWorkers):
        print_result(run_build(workspace.file, ["selection"]))
    output, errors = capsys.readouterr()
    assert re.search(r"^selection +14 fresh +14 +42 documents", output, re.MULTILINE)
    assert "Built 3 of 3 assets in" in output
    assert errors.count("warning") == 1 and "web-p10 and 3 more." in errors
    assert len((output + errors).splitlines()) < 15


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["build", "--select", "shard"], "did you mean 'shards'"),
        (["build", "--partition", "pros"], "did you mean 'prose'"),
        (["build", "--select", "chunks", "--retrain"], "none is fitted"),
        (["status", "-c", "absent.yaml"], "data-assets init"),
        (["sql", "SELECT 1"], "data-assets build"),
    ],
)
def test_a_mistake_gives_one_message(small, arguments, message):
    result = small.run(*arguments, check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("cli(['--help'], standalone_mode=False)", "torch transformers dagster pyarrow pydantic"),
        ("cli(['status'], standalone_mode=False)", "torch transformers dagster pyarrow numba datasets"),
        ("import data_assets.definitions as module; module.defs()", "torch transformers"),
    ],
)
def test_light_commands_import_nothing_heavy(small, code, absent):
    script = f"import sys; from data_assets.cli.main import cli; {code}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], cwd=small.root, capture_output=True, text=True, check=True)
    assert not set(absent.split()) & set(loaded.stdout.split())


def test_a_refused_row_comes_with_the_way_on(small):
    small.write("code/b.jsonl", b"caf\xe9\n")
    assert "raise checks.max_reject_rate" in small.run("build", "--select", "chunks", check=False).stderr
    refusal = small.configure(checks={"skip": "few_rejects"}).run("status", check=False).stderr
    assert "few_rejects always blocks" in refusal and "max_reject_rate" in refusal


def test_views_are_listed_and_a_file_stands_for_its_first_document(small):
    small.write("prose/deep/b.jsonl", ["The first row.", "The second row."])
    small.build("selection")
    assert {"documents", "shards", "checks"} <= set(small.column("show tables;"))
    assert "The first row." in small.run("show", "prose/deep/b.jsonl").stdout
    assert "more than one partition" in small.run("show", "a.jsonl", check=False).stderr


def test_rows_too_wide_for_the_terminal_keep_their_ids_whole(small, capsys, monkeypatch):
    small.build("chunks")
    monkeypatch.setattr("data_assets.cli.display._PIPE_WIDTH", 80)
    print_table(rows := small.open().sql("FROM documents LIMIT 2"))
    assert set(rows["id"].to_pylist()) <= set(capsys.readouterr().out.split())
