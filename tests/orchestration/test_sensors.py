import gzip
import shutil
import time
from unittest import mock

import dagster as dg
import pytest

from data_assets.entropy.byte_shards import ByteShards
from data_assets.errors import TransientError
from tests.support.text import code, jsonl, prose


@pytest.fixture
def built(deployment):
    assert deployment.follow()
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
        assert built.follow() and not stale(small)
        ((partition, assets),) = (
            (request.tags["dagster/partition"], request.asset_selection) for request in built.requests
        )
        assert partition == "code" and {key.path[-1] for key in assets} >= {"raw", "patches"}
        assert_quiet(built)

    small.configure(tokenizers={"bpe": {"vocab_size": 400, "max_length": 50}})
    assert built.requested() is None
    assert built.requested() == ["shards_bpe[code..prose]"]


def test_partitions_come_and_go_with_the_config(built, small):
    small.write("extra/a.jsonl", prose(9, seed=3))
    small.configure(sources=small.config["sources"] | {"c++": {"path": "extra"}})
    built.tick("upkeep")
    assert sorted(built.instance.get_dynamic_partitions("partition")) == ["c++", "code", "prose"]
    assert built.follow()
    assert built.record("patches", "c++")

    del small.config["sources"]["prose"]
    small.configure()
    built.tick("upkeep")
    assert built.follow()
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
    assert deployment.follow() and deployment.follow()
    assert not stale(small)
    assert deployment.metadata("shards/bpe", "pile-law")["domain"].text == "law"
    small.write("pile/a.jsonl", rows("mail", "law"))
    assert deployment.follow() and deployment.follow()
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
    assert not built.follow()
    assert_quiet(built, hours_later=9)
    assert "chunks[code]: waits for a change (check few_rejects" in built.tick().skip_message

    small.write("prose/b.jsonl", prose(5, seed=1))
    assert built.follow()
    small.write("code/b.jsonl", code(5, seed=1))
    assert built.follow()
    assert not stale(small)


def test_a_source_that_vanishes_fails_one_run(deployment, small):
    shutil.rmtree(small.root / "code")
    assert not deployment.follow()
    assert_quiet(deployment, hours_later=9)
    assert deployment.colours("raw") == {"code": "FAILED", "prose": "MATERIALIZED"}
    assert "code" in deployment.check("raw", "up_to_date").metadata["result"].text


def test_a_transient_error_is_tried_three_times_with_waits_between(deployment):
    with mock.patch.object(ByteShards, "build", side_effect=TransientError("a worker died")):
        assert not deployment.follow()
    assert deployment.requested() is None
    asked = []
    for minute in (0, 1, 6, 7, 30, 70, 71, 9999):
        with mock.patch("data_assets.orchestration.sensors.time", time=lambda m=minute: time.time() + 60 * m):
            asked += [minute] if deployment.requested() else []
    assert asked == [0, 6, 70]


def test_a_cancelled_run_is_not_launched_again(deployment, small):
    deployment.requested()
    (request,) = deployment.tick().run_requests
    run = deployment.instance.create_run_for_job(
        deployment.definitions.resolve_job_def(request.job_name),
        asset_selection=set(request.asset_selection),
        tags=request.tags | {"dagster/sensor_name": "build_changes"},
        status=dg.DagsterRunStatus.STARTED,
    )
    assert deployment.tick().skip_message == "A run is under way."
    deployment.instance.report_run_canceled(run)
    assert_quiet(deployment, hours_later=9)
    small.write("code/b.jsonl", code(5, seed=1))
    assert deployment.follow()


def test_a_truncated_file_turns_its_partition_red_until_it_is_gone(built, small):
    bad = small.write("code/cut.jsonl.gz", gzip.compress(jsonl(code(50)))[:-99])
    assert not built.follow()
    assert built.colours("chunks") == {"code": "FAILED", "prose": "MATERIALIZED"}
    failed = built.check("chunks", "up_to_date")
    assert failed.severity == dg.AssetCheckSeverity.ERROR and "cut.jsonl.gz" in failed.metadata["result"].text
    assert_quiet(built, hours_later=9)
    bad.unlink()
    assert built.follow()
    assert {*built.colours("chunks").values(), *built.colours("patches").values()} == {"MATERIALIZED"}
    assert built.check("chunks", "up_to_date").passed


def test_what_failed_elsewhere_is_tried_once_and_so_turns_red(built, small):
    small.write("code/cut.jsonl.gz", gzip.compress(jsonl(code(50)))[:-99])
    small.try_build()
    assert not built.follow()
    assert built.colours("chunks")["code"] == "FAILED"
    assert_quiet(built, hours_later=9)


def test_upkeep_reports_builds_elsewhere_edits_and_wipes_once_each(deployment, small):
    def events():
        before = deployment.instance.event_log_storage.get_maximum_record_id()
        deployment.tick("upkeep")
        return (deployment.instance.event_log_storage.get_maximum_record_id() or 0) - (before or 0)

    small.build()
    assert events() and not events()
    assert deployment.record("tokenizer/bpe") and deployment.check("patches", "lengths_sum_to_tokens").passed
    assert_quiet(deployment)
    deployment.instance.wipe_assets([deployment.key("chunks")])
    assert events() and not events()
    assert set(deployment.colours("chunks").values()) == {"MATERIALIZED"}
    assert deployment.check("chunks", "few_rejects").passed
    small.write("code/b.jsonl", code(5, seed=1))
    assert events() and not deployment.check("patches", "up_to_date").passed


def test_a_red_check_goes_with_its_source(built, small):
    small.write("code/b.jsonl", "not JSON\n" * 30)
    assert not built.follow() and not built.check("chunks", "few_rejects").passed
    small.configure(sources={"prose": {"path": "prose"}})
    built.tick("upkeep")
    assert built.check("chunks", "few_rejects").passed and built.check("chunks", "up_to_date").passed
    assert built.metadata("chunks")["total documents"].value == 80


def test_an_asset_that_dagster_has_not_loaded_is_still_built(built, small):
    built.loaded = built.definitions
    small.configure(tokenizers=small.config["tokenizers"] | {"tiny": {"vocab_size": 300}})
    assert "Reload" in built.tick("upkeep").skip_message
    assert built.follow() and not stale(small)


def test_a_broken_config_is_reported_and_changes_nothing(deployment, small):
    deployment.loaded = deployment.definitions
    small.configure(tokenisers={})
    for sensor in ("build_changes", "upkeep"):
        assert "did you mean 'tokenizers'" in deployment.tick(sensor).skip_message
    assert len(deployment.instance.get_dynamic_partitions("partition")) == 2


def test_polling_starts_switched_off_and_reports_a_silent_source(deployment):
    (schedule,) = deployment.definitions.schedules
    assert schedule.default_status == dg.DefaultScheduleStatus.STOPPED
    with mock.patch(
        "data_assets.orchestration.definitions.refresh_remote", side_effect=[{"wiki": "no answer"}, {}]
    ) as poll:
        assert deployment.run(schedule.job_name).success
    assert poll.call_count == 2
