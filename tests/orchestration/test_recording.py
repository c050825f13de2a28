import shutil
import signal
import subprocess
import sys
import time

import dagster as dg
import pytest
from dagster._utils.test.data_versions import get_stale_status_resolver

from data_assets.errors import UserError
from data_assets.orchestration.recording import open_instance, record_build
from tests.support.text import code
from tests.support.workspace import Workspace

# A build whose first outcome never comes.
ENDLESS = """
import pathlib, time
from data_assets.orchestration.recording import record_build
from data_assets.graph import open_project
record_build(open_project(pathlib.Path("data_assets.yaml")), iter(lambda: time.sleep(600), 0))
"""


def record(workspace, *assets):
    record_build(workspace.project, workspace.try_build(*assets).values())


def statuses(workspace):
    with open_instance(workspace.project) as instance:
        return [run.status.value for run in instance.get_runs()]


def test_a_partition_that_passes_does_not_hide_one_that_failed(deployment, small):
    def shown():
        evaluation = deployment.check("chunks", "few_rejects")
        return evaluation.passed, [row.data["passed"] for row in evaluation.metadata["by partition"].records]

    record(small, "chunks")
    bad = small.write("code/b.jsonl", "not JSON\n" * 30)
    record(small, "chunks")
    assert statuses(small) == ["FAILURE", "SUCCESS"] and shown() == (False, [False, True])
    assert deployment.materialize("chunks", "prose").success
    assert shown() == (False, [False, True])
    bad.unlink()
    assert deployment.materialize("chunks", "code").success
    assert shown() == (True, [True, True])


def test_dagster_calls_an_asset_unsynced_only_when_its_input_has_other_data(deployment, small):
    def unsynced():
        resolver = get_stale_status_resolver(deployment.instance, list(deployment.definitions.assets))
        nodes = small.project.nodes(["chunks", "selection", "tokenizer", "shards"])
        states = {str(n): resolver.get_status(deployment.key(n.asset), n.partition).value for n in nodes}
        return [name for name, status in states.items() if status != "FRESH"]

    assert deployment.materialize("shards/bpe", "code").success  # Its tokenizer is fitted on the way.
    assert unsynced() == ["shards/bpe[prose]"], "which is missing"
    record(small, "shards")
    assert deployment.materialize("selection", "code").success
    assert unsynced() == []
    small.write("code/b.jsonl", code(3, seed=1))
    record(small, "chunks")
    assert unsynced() == ["selection[code]"]


def test_going_back_to_an_earlier_version_is_recorded_even_if_its_build_was_not(deployment, small):
    record(small, "raw")
    first = small.states()["raw[code]"].manifest
    extra = small.write("code/b.jsonl", code(3))
    record(small, "raw")
    extra.unlink()
    small.build("raw")
    record(small, "raw")
    assert deployment.record("raw", "code").asset_materialization.tags["dagster/data_version"] == first.data_version


def test_the_history_moves_with_the_store_and_a_plain_instance_reads_it(small, tmp_path_factory):
    record(small, "raw")
    moved = Workspace(tmp_path_factory.mktemp("moved") / "50%25 'off'? #1")
    shutil.move(small.root, moved.root)
    record(moved, "chunks")
    assert not small.root.exists()
    assert [path.name for path in moved.root.parent.iterdir()] == [moved.root.name]
    assert statuses(moved) == ["SUCCESS", "SUCCESS"]
    shutil.move(moved.root, small.root)
    (small.store.dagster_home / "dagster.yaml").write_text("telemetry: {enabled: false}")
    with dg.DagsterInstance.from_config(str(small.store.dagster_home)) as plain:
        assert {key.to_user_string() for key in plain.get_asset_keys()} == {"raw", "chunks"}


@pytest.mark.parametrize(
    "named",
    [
        "instance_class:  # Writes events faster.\n  module: data_assets.orchestration.instance\n  class: Instance\n",
        "instance_class: {class: Instance, module: 'data_assets.orchestration.instance'}\n",
    ],
)
def test_the_settings_of_a_released_store_are_migrated_by_a_build_with_nothing_to_do(small, named):
    small.build("raw")
    before, after = "telemetry:\n  enabled: false\n\n", "# Mine.\nnux: {enabled: false}\n"
    settings = small.write("store/dagster/dagster.yaml", f"{before}{named}\n{after}")
    assert "Everything is fresh" in small.run("build", "--select", "raw").stdout
    assert settings.read_text() == before + after
    assert statuses(small) == []


def test_a_damaged_instance_costs_no_data(small):
    record(small, "raw")
    (small.store.dagster_home / "history/runs.db").write_bytes(b"junk" * 999)
    with pytest.raises(UserError, match="delete it"):
        record(small, "chunks")
    shutil.rmtree(small.store.dagster_home)
    record(small, "chunks")
    with open_instance(small.project) as instance:
        assert instance.has_asset_key(dg.AssetKey("chunks"))


@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, "FAILURE"), (signal.SIGINT, "CANCELED")])
def test_a_stopped_build_leaves_no_run_started(deployment, small, number, status):
    script = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n{ENDLESS}"
    with subprocess.Popen([sys.executable, "-c", script], cwd=small.root, stderr=subprocess.DEVNULL) as build:
        try:
            while statuses(small) != ["STARTED"]:
                assert build.poll() is None
                time.sleep(0.5)
            deployment.tick("upkeep")
            assert statuses(small) == ["STARTED"], "a live run is left alone"
            build.send_signal(number)
            build.wait(60)
        finally:
            build.kill()
    deployment.tick("upkeep")
    assert [run.status.value for run in deployment.instance.get_runs()] == [status]
