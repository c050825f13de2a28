import json
import subprocess
import sys

import dagster as dg
import pytest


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
        assert instance.get_materialized_partitions(dg.AssetKey(["shards", "bpe"])) == {"code", "prose"}
        assert not instance.telemetry_enabled

    small.write("code/b.jsonl", ["more"])
    report = small.configure(sources={"code": small.config["sources"]["code"]}).run("status").stdout
    assert "served until a build retires it: prose" in report
    assert "raw[code] outdated: new: b.jsonl" in report
    assert "tokenizer/bpe stays as it is, though code, prose changed" in report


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
