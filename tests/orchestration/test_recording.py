import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import dagster as dg
import pytest
from dagster._core.storage.asset_check_execution_record import AssetCheckExecutionRecordStatus as Status
from dagster._core.storage.event_log import SqliteEventLogStorage
from dagster._utils.test.data_versions import get_stale_status_resolver

from data_assets.errors import UserError
from data_assets.orchestration.home import recorded_manifests
from data_assets.orchestration.instance import _ConnectedEventLog
from data_assets.orchestration.opening import open_instance
from data_assets.orchestration.recording import record_build
from tests.support.text import code
from tests.support.workspace import Workspace

# A build whose first outcome never comes.
ENDLESS = """
import pathlib, time
from data_assets.orchestration.recording import record_build
from data_assets.pipeline.project import Project
record_build(Project(pathlib.Path("data_assets.yaml")), iter(lambda: time.sleep(600), 0))
"""


def record(workspace, *assets):
    record_build(workspace.project, workspace.try_build(*assets).values())


def statuses(workspace):
    with open_instance(workspace.project) as instance:
        return [run.status.value for run in instance.get_runs()]


def test_checks_are_tied_to_the_right_partition_and_materialization(deployment, small):
    record(small, "chunks")
    small.write("code/b.jsonl", "not JSON\n" * 30)
    record(small, "chunks")
    key = dg.AssetCheckKey(dg.AssetKey("chunks"), "few_rejects")
    found = deployment.instance.event_log_storage.get_asset_check_partition_info([key])
    assert {info.partition_key: (info.latest_execution_status, info.is_current) for info in found} == {
        "code": (Status.FAILED, True),
        "prose": (Status.SUCCEEDED, True),
    }
    assert statuses(small) == ["FAILURE", "SUCCESS"]


def test_a_partition_that_passes_does_not_hide_one_that_failed(deployment, small):
    def shown():
        key = dg.AssetCheckKey(dg.AssetKey("chunks"), "few_rejects")
        record = deployment.instance.event_log_storage.get_latest_asset_check_execution_by_key([key])[key]
        assert record.evaluation.target_materialization_data.storage_id == deployment.record("chunks").storage_id
        return record.partition or record.evaluation.metadata["fails in"].text, record.status

    bad = small.write("code/b.jsonl", "not JSON\n" * 30)
    outcomes = small.try_build("chunks")
    record_build(small.project, [outcomes[name] for name in ("raw[code]", "chunks[code]", "chunks[prose]")])
    assert shown() == ("code", Status.FAILED)
    assert deployment.materialize("chunks", "prose").success
    assert shown() == ("code", Status.FAILED)
    bad.unlink()
    assert deployment.materialize("chunks", "code").success
    assert shown() == ("code", Status.SUCCEEDED)


def test_dagster_calls_an_asset_unsynced_only_when_its_input_has_other_data(deployment, small):
    def unsynced():
        resolver = get_stale_status_resolver(deployment.instance, list(deployment.definitions.assets))
        nodes = small.project.nodes(["chunks", "selection", "tokenizer", "shards"])
        states = {str(n): resolver.get_status(dg.AssetKey(n.asset.split("/")), n.partition).value for n in nodes}
        return [name for name, status in states.items() if status != "FRESH"]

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
    assert first.id not in recorded_manifests(small.store)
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


def test_the_event_log_has_the_rows_that_dagster_itself_would_write(deployment, small, tmp_path_factory):
    def rows(home):
        with closing(sqlite3.connect(home / "history/runs/index.db")) as index:
            index.row_factory = sqlite3.Row
            found = [
                dict(row)
                for name in ("event_logs", "asset_check_executions")
                for row in index.execute(f"SELECT * FROM {name}")
            ]
        return [row | {"create_timestamp": None} for row in found]

    small.write("code/b.jsonl", "not JSON\n" * 30)
    record(small, "chunks")
    assert deployment.materialize("selection", "prose").success
    runs = reversed(deployment.instance.get_runs())
    events = [event for run in runs for event in deployment.instance.all_logs(run.run_id)]
    homes = [tmp_path_factory.mktemp(name) for name in ("ours", "plain")]
    for home, storage in zip(homes, (_ConnectedEventLog, SqliteEventLogStorage), strict=True):
        log = storage(str(home / "history/runs"))
        for event in events:
            log.store_event(event)
        log.dispose()
    assert rows(homes[0]) == rows(homes[1])
    assert {row.get("execution_status") for row in rows(homes[0])} == {None, "SUCCEEDED", "FAILED"}


def test_a_damaged_instance_costs_no_data(small):
    record(small, "raw")
    (small.store.dagster_home / "history/runs.db").write_bytes(b"junk" * 999)
    with pytest.raises(UserError, match="delete it"):
        record(small, "chunks")
    shutil.rmtree(small.store.dagster_home)
    record(small, "chunks")
    assert small.states()["chunks[code]"].manifest.id in recorded_manifests(small.store)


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
