import shlex
import shutil
import subprocess
import sys
from contextlib import suppress
from unittest import mock

import dagster as dg
import pytest
from dagster._core.remote_origin import RegisteredCodeLocationOrigin, RemoteJobOrigin, RemoteRepositoryOrigin
from dagster._daemon.run_coordinator import QueuedRunCoordinatorDaemon

from data_assets.dagster_home import prepare_home
from data_assets.entropy.byte_shards import ByteShards
from data_assets.errors import TransientError
from data_assets.orchestration import build_definitions
from data_assets.orchestration.events import Reporter
from data_assets.orchestration.recording import open_instance
from data_assets.orchestration.runs import alive, fail_dead_runs
from tests.orchestration.conftest import failure_text
from tests.support.text import code
from tests.support.workspace import Workspace


def test_materializing_in_dagster_gives_the_same_store_as_build(deployment, small, tmp_path_factory):
    twin = Workspace(tmp_path_factory.mktemp("twin"))
    shutil.copytree(small.root, twin.root, dirs_exist_ok=True, ignore=shutil.ignore_patterns("store"))
    twin.build()
    for key in ("code", "prose"):
        assert deployment.run("all_assets", partition_key=key).success
    states = small.states()
    assert {name: s.manifest.id for name, s in states.items()} == {n: s.manifest.id for n, s in twin.states().items()}
    for state in states.values():
        tags = deployment.record(state.manifest.asset, state.manifest.partition).asset_materialization.tags
        assert tags["dagster/data_version"] == state.manifest.data_version


@pytest.mark.parametrize("assets", [[], ["raw", "chunks"], ["shards/bpe", "byte_shards", "patches"]])
def test_a_backfill_is_one_run_that_gives_each_partition_its_own_version(deployment, small, assets):
    for has_work in (True, False):
        result = deployment.backfill(assets, "code", "prose")
        assert result.success
        events = [event.materialization for event in result.get_asset_materialization_events()]
        told = [(event.asset_key, event.partition) for event in events]
        assert len(told) == len(set(told))
        for node in small.project.nodes(assets):
            event = events[told.index((deployment.key(node.asset), node.partition))]
            assert event.tags["dagster/data_version"] == small.store.current(node).data_version
            assert ("seconds" in event.metadata) == has_work
        checked = {(e.asset_key, e.check_name) for e in result.get_asset_check_evaluations()}
        project = small.project
        assert checked >= {(deployment.key(a), c.name) for a in project.assets_named(assets) for c in project.checks[a]}
        assert not [event for event in result.all_events if event.is_step_skipped]


def test_a_backfill_finishes_the_partitions_that_do_not_fail(deployment, small):
    small.write("code/b.jsonl", "not JSON\n" * 30)
    result = deployment.backfill(["chunks", "selection"], "code", "prose")
    assert "chunks[code]: check few_rejects" in failure_text(result)
    assert (
        deployment.colours("chunks") == deployment.colours("selection") == {"code": "FAILED", "prose": "MATERIALIZED"}
    )


def test_a_backfill_retrains_when_its_config_says_so(deployment, small):
    small.build("tokenizer")
    config = {"ops": {"build_assets": {"config": {"retrain": True}}}}
    assert deployment.backfill(["selection", "tokenizer/bpe"], "code", "prose", config).success
    assert small.states()["tokenizer/bpe"].manifest.recipe.settings["retrains"] == 1


def test_an_unpartitioned_asset_builds_and_reports_the_partitions_it_needs(deployment, small):
    assert deployment.materialize("tokenizer/bpe").success
    assert small.states()["selection[prose]"].condition == "fresh"
    assert deployment.record("selection", "prose")
    assert not deployment.record("shards/bpe", "prose")


def test_a_blocking_check_fails_the_step_and_stops_what_follows(deployment, small):
    small.write("code/b.jsonl", "not JSON\n" * 30)
    result = deployment.run("all_assets", partition_key="code")
    failed = deployment.check("chunks", "few_rejects")
    assert (failed.passed, failed.severity) == (False, dg.AssetCheckSeverity.ERROR)
    assert "b.jsonl" in failed.metadata["examples"].records[0].data["row"]
    program, *arguments = shlex.split(failed.metadata["command"].text)
    assert program == "data-assets" and Workspace(small.root.parent).run(*arguments).stdout.count("b.jsonl") == 30
    assert not result.success
    assert not deployment.record("selection", "code")


def test_a_failure_upstream_is_named_and_not_retried(deployment, small):
    shutil.rmtree(small.root / "code")
    result = deployment.materialize("byte_shards", "code")
    assert "raw[code]: " in failure_text(result)
    assert not [event for event in result.all_events if event.is_step_up_for_retry]


def test_a_transient_error_is_retried_but_not_for_ever(deployment):
    faults, build = [TransientError("a worker died")] * 4, ByteShards.build

    def flaky(stage, context):
        if faults:
            raise faults.pop()
        return build(stage, context)

    with mock.patch.object(ByteShards, "build", flaky):
        assert "a worker died" in failure_text(deployment.materialize("byte_shards", "code"))
        assert len(faults) == 1
        assert deployment.materialize("byte_shards", "code").success


def test_retraining_happens_once_for_each_request(deployment, small):
    def fit():
        manifest = small.states()["tokenizer/bpe"].manifest
        return manifest.recipe.settings["retrains"], manifest.data_version

    small.build("tokenizer")
    _, first = fit()
    small.write("code/b.jsonl", code(200, seed=5))
    assert deployment.materialize("tokenizer/bpe").success
    assert fit() == (0, first)
    small.build("selection")
    assert deployment.materialize("tokenizer/bpe").success and fit() == (0, first)
    note = deployment.metadata("tokenizer/bpe")["fit kept"].text
    assert "code changed since it was fitted" in note and "retrain_tokenizer_bpe" in note

    # The fault strikes after the new tokenizer is published, so a second request would be a second fit.
    with mock.patch.object(Reporter, "evaluations", side_effect=[TransientError("the disk hiccuped"), []]):
        result = deployment.run("retrain_tokenizer_bpe")
    assert [event for event in result.all_events if event.is_step_up_for_retry]
    assert fit()[0] == 1 and fit()[1] != first
    assert deployment.run("retrain_tokenizer_bpe").success
    assert fit()[0] == 2 and "fit kept" not in deployment.metadata("tokenizer/bpe")


def test_steps_that_use_a_gpu_share_a_pool(small):
    with mock.patch.object(ByteShards, "uses_gpu", True):
        definitions = build_definitions(small.file)
    assert [asset.op.pool for asset in definitions.assets] == ["gpu"]
    assert [asset.op.pool for asset in build_definitions(small.file).assets] == [None]
    assert [op.pool for op in definitions.resolve_job_def("update").graph.node_defs] == ["gpu"]


def test_definitions_load_for_any_tokenizer_names_without_torch(small):
    small.configure(tokenizers={name: {} for name in ("a-b", "a_b", "a.b", "7", "in")})
    script = (
        "import sys, dagster; from data_assets.definitions import defs; dagster.Definitions.validate_loadable(defs());"
        "assert not {'torch', 'transformers', 'numba'} & set(sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", script], cwd=small.root, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def test_the_gpu_slot_of_a_killed_run_is_freed(small):
    settings = prepare_home(small.store) / "dagster.yaml"
    settings.write_text(settings.read_text().replace("max_concurrent_runs: 1", "max_concurrent_runs: 9"))
    with mock.patch.object(ByteShards, "uses_gpu", True):
        job = build_definitions(small.file).resolve_job_def("update")
    location = RegisteredCodeLocationOrigin("data-assets")
    origin = RemoteJobOrigin(RemoteRepositoryOrigin(location, "__repository__"), job.name)
    daemon = QueuedRunCoordinatorDaemon(interval_seconds=1)

    with open_instance(small.project) as instance:

        def next_to_start():
            runs = daemon._get_runs_to_dequeue(instance, instance.get_concurrency_config(), None)
            return [run.run_id for run in runs]

        first, second = (
            instance.create_run_for_job(job, status=dg.DagsterRunStatus[status], remote_job_origin=origin)
            for status in ("STARTED", "QUEUED")
        )
        with suppress(InterruptedError), alive(small.store, first.run_id):
            fail_dead_runs(small.store, instance)
            assert next_to_start() == []
            raise InterruptedError  # As after a kill, the lock is free and the mark stays.
        fail_dead_runs(small.store, instance)
        assert next_to_start() == [second.run_id]


def test_labels_differ_and_job_names_are_plain(small):
    definitions = build_definitions(small.configure(tokenizers={"bpe": {"structure": True}, "gpt-2": {}}).file)
    labels = [key.path[-1] for key in definitions.resolve_all_asset_keys()]
    assert len(set(labels)) == len(small.project.assets) and {"shards_bpe", "tokenizer_gpt_2"} <= set(labels)
    assert {"retrain_tokenizer_bpe", "retrain_tokenizer_gpt_2"} <= {job.name for job in definitions.jobs}


def test_a_partition_added_by_hand_gives_a_message(deployment):
    deployment.instance.add_dynamic_partitions("partition", ["mine"])
    deployment.tick("upkeep")
    assert "Partitions are not added in Dagster" in failure_text(deployment.materialize("chunks", "mine"))
    assert sorted(deployment.instance.get_dynamic_partitions("partition")) == ["code", "prose"]


def test_a_check_with_bad_sql_fails_with_the_error(deployment, small):
    small.configure(checks={"custom": {"mine": {"sql": "SELECT txt FROM documents"}}})
    assert not deployment.materialize("chunks", "code").success
    failed = deployment.check("chunks", "mine")
    assert not failed.passed and '"txt" not found' in failed.metadata["result"].text


def test_outdated_shards_say_so_until_they_are_rebuilt(deployment, small):
    assert deployment.run("update").success and deployment.check("shards/bpe", "up_to_date").passed
    small.write("code/b.jsonl", code(200, seed=5))
    assert deployment.run("retrain_tokenizer_bpe").success
    for key in ("code", "prose"):
        outdated = deployment.check("shards/bpe", "up_to_date")
        assert not outdated.passed and f"shards/bpe[{key}] is outdated" in outdated.metadata["result"].text
        assert deployment.materialize("shards/bpe", key).success
    assert deployment.check("shards/bpe", "up_to_date").passed


def test_a_mistake_in_the_config_takes_the_graphs_place(small, monkeypatch):
    from data_assets.definitions import defs

    monkeypatch.setenv("DATA_ASSETS_CONFIG", str(small.configure(tokenisers={}).file))
    dg.Definitions.validate_loadable(definitions := defs())
    (spec,) = definitions.resolve_all_asset_specs()
    assert "did you mean 'tokenizers'" in spec.description
