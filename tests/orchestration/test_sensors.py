import shutil
import time
from unittest import mock

import dagster as dg
import pytest

from data_assets.errors import TransientError
from data_assets.pipeline.stages.byte_shards import ByteShards
from tests.support.text import code, prose


@pytest.fixture
def built(deployment):
    assert deployment.settle().success
    return deployment


def stale(workspace):
    return [name for name, state in workspace.states().items() if state.condition != "fresh"]


def assert_quiet(deployment, hours_later=0):
    with mock.patch("data_assets.orchestration.sensors.time", time=lambda: time.time() + 3600 * hours_later):
        assert [deployment.requested() for _ in range(3)] == [None] * 3


def test_each_change_is_requested_once_and_only_where_it_matters(built, small):
    assert built.tick().skip_message == "Everything is fresh."
    for change in (
        lambda: small.write("code/b.jsonl", code(5, seed=1)),
        lambda: small.write("code/b.jsonl", code(6, seed=2)),
        (small.root / "code/b.jsonl").unlink,
    ):
        change()
        result = built.settle()
        nodes = result.dagster_run.run_config["ops"]["build"]["config"]["only"]
        assert "patches[code]" in nodes and all(node.endswith("[code]") for node in nodes)
        assert result.success and not stale(small)
        assert_quiet(built)

    small.configure(tokenizers={"bpe": {"vocab_size": 400, "max_length": 50}})
    assert built.requested() is None
    assert built.requested() == ["shards/bpe[code]", "shards/bpe[prose]"]


def test_partitions_come_and_go_with_the_config(built, small):
    small.write("extra/a.jsonl", prose(9, seed=3))
    small.configure(sources=small.config["sources"] | {"c++": {"path": "extra"}})
    built.tick("upkeep")
    assert sorted(built.instance.get_dynamic_partitions("partition")) == ["c++", "code", "prose"]
    assert built.settle().success
    assert built.record("patches", "c++")

    del small.config["sources"]["prose"]
    small.configure()
    built.tick("upkeep")
    assert built.settle().success
    assert sorted(built.instance.get_dynamic_partitions("partition")) == ["c++", "code"]
    assert small.column("SELECT DISTINCT partition FROM shards ORDER BY 1") == ["c++", "code"]
    assert_quiet(built)


def test_partitions_that_lie_in_the_data_are_found_before_anything_is_fitted(deployment, small):
    def rows(*kinds):
        return [{"text": text, "kind": kind} for seed, kind in enumerate(kinds) for text in prose(30, seed)]

    small.write("pile/a.jsonl", rows("news", "law"))
    small.configure(
        sources={"pile": {"path": "pile", "partition_by_field": "kind"}},
        tokenizers={"bpe": {"vocab_size": 300, "train_on": ["pile-law"]}},
        patches={"mode": "space"},
    )
    assert deployment.settle().success and deployment.settle().success
    assert not stale(small)
    assert deployment.metadata("shards/bpe", "pile-law")["domain"].text == "law"
    small.write("pile/a.jsonl", rows("mail", "law"))
    assert deployment.settle().success and deployment.settle().success
    assert small.column("SELECT DISTINCT partition FROM shards ORDER BY 1") == ["pile-law", "pile-mail"]
    assert sorted(deployment.instance.get_dynamic_partitions("partition")) == ["pile-law", "pile-mail"]
    assert_quiet(deployment)


def test_a_growing_file_holds_back_its_partition_and_all_fitting(deployment, small):
    requests = []
    for rows in (5, 6, 7):
        small.write("code/b.jsonl", code(rows))
        requests.append(deployment.requested())
    assert requests == [None, ["raw[prose]", "chunks[prose]", "selection[prose]", "byte_shards[prose]"], None]
    assert "raw[code]" in deployment.requested()


def test_a_failed_check_waits_for_a_change_and_holds_up_no_other_partition(built, small):
    small.write("code/b.jsonl", "not JSON\n" * 30)
    assert not built.settle().success
    assert_quiet(built, hours_later=9)
    assert "chunks[code]: waits for a change (check few_rejects" in built.tick().skip_message

    small.write("prose/b.jsonl", prose(5, seed=1))
    assert built.settle().success
    small.write("code/b.jsonl", code(5, seed=1))
    assert built.settle().success
    assert not stale(small)


def test_a_source_that_vanishes_fails_one_run(deployment, small):
    shutil.rmtree(small.root / "code")
    assert not deployment.settle().success
    assert_quiet(deployment, hours_later=9)
    (record,) = deployment.instance.fetch_observations(dg.AssetKey("raw"), limit=9).records
    assert record.partition_key == "code" and "code" in record.asset_observation.metadata["error"].text


def test_a_passing_fault_is_tried_three_times_with_waits_between(deployment):
    with mock.patch.object(ByteShards, "build", side_effect=TransientError("a worker died")):
        assert not deployment.settle().success
    assert deployment.requested() is None
    asked = []
    for minute in (0, 1, 6, 7, 30, 70, 71, 9999):
        with mock.patch("data_assets.orchestration.sensors.time", time=lambda m=minute: time.time() + 60 * m):
            asked += [minute] if deployment.requested() else []
    assert asked == [0, 6, 70]


def test_a_cancelled_run_is_not_launched_again(deployment, small):
    deployment.requested()
    job = deployment.definitions.resolve_job_def("update")
    run = deployment.instance.create_run_for_job(
        job,
        run_config=deployment.tick().run_config,
        tags={"dagster/sensor_name": "build_changes"},
        status=dg.DagsterRunStatus.STARTED,
    )
    assert deployment.tick().skip_message == "A run is under way."
    deployment.instance.report_run_canceled(run)
    assert_quiet(deployment, hours_later=9)
    small.write("code/b.jsonl", code(5, seed=1))
    assert deployment.settle().success


def test_what_was_built_without_dagster_is_recorded(deployment, small):
    small.build("chunks")
    small.configure(tokenizers={}, patches={"mode": "space"})
    small.build()
    assert deployment.settle().success
    assert deployment.record("chunks", "code") and deployment.record("patches", "prose")
    assert_quiet(deployment)


def test_a_broken_config_is_reported_and_changes_nothing(deployment, small):
    sensors = [deployment.definitions.resolve_sensor_def(name) for name in ("build_changes", "upkeep")]
    small.configure(tokenisers={})
    for sensor in sensors:
        assert "did you mean 'tokenizers'" in sensor(dg.build_sensor_context(instance=deployment.instance)).skip_message
    assert len(deployment.instance.get_dynamic_partitions("partition")) == 2


def test_polling_starts_switched_off_and_reports_a_silent_source(deployment):
    (schedule,) = deployment.definitions.schedules
    assert schedule.default_status == dg.DefaultScheduleStatus.STOPPED
    with mock.patch("data_assets.orchestration.jobs.refresh_remote", side_effect=[{"wiki": "no answer"}, {}]) as poll:
        assert deployment.run(schedule.job_name).success
    assert poll.call_count == 2
