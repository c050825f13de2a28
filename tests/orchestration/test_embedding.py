"""A project among a team's own definitions, and from their own Python."""

import os
import runpy
import shutil
import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import dagster as dg
import pytest
import yaml

from data_assets.orchestration import DataAssetsComponent, build_definitions
from tests.orchestration.conftest import QUIET, RANGE, Deployment
from tests.orchestration.test_ui import free_port
from tests.support.text import prose
from tests.support.workspace import Workspace

EXAMPLE = Path(__file__).parents[2] / "examples/team"


@pytest.fixture
def instance(tmp_path_factory):
    with dg.DagsterInstance.local_temp(
        str(tmp_path_factory.mktemp("home")), {"telemetry": {"enabled": False}}
    ) as opened:
        yield opened


@pytest.mark.parametrize("tags", [{"dagster/partition": "notes"}, dict.fromkeys(RANGE, "notes")], ids=["one", "range"])
def test_the_example_runs_an_asset_on_each_side_in_one_run(tmp_path, instance, in_process, tags):
    shutil.copytree(EXAMPLE, tmp_path / "team")
    definitions = runpy.run_path(str(tmp_path / "team/definitions.py"))["defs"]
    instance.add_dynamic_partitions("corpus_partition", ["notes"])
    job = dg.Definitions.merge(definitions, dg.Definitions(jobs=[dg.define_asset_job("all")])).resolve_job_def("all")
    result = job.execute_in_process(QUIET, instance=instance, tags=tags)
    events = [event.materialization for event in result.get_asset_materialization_events()]
    order = [event.asset_key.to_user_string() for event in events]
    assert (order[0], order[1], order[-1]) == ("exported_notes", "corpus/raw", "token_count")
    assert len(order) == len(set(order))
    (tokens,) = Workspace(tmp_path / "team").column("SELECT sum(length) FROM shards")
    assert events[-1].metadata["tokens"].value == tokens > 0


def test_a_range_that_a_users_step_waits_for_keeps_each_partitions_metadata(small, instance, in_process):
    after = dg.asset(name="after", deps=["chunks"])(lambda: None)
    job = dg.define_asset_job("both", ["raw", "chunks", "after"])
    definitions = dg.Definitions.merge(build_definitions(small.file), dg.Definitions([after], jobs=[job]))
    deployment = Deployment(small, instance)
    deployment.loaded = definitions
    deployment.tick("upkeep")
    tags = dict(zip(RANGE, ("code", "prose"), strict=True))
    assert deployment.run("both", tags=tags).success and deployment.record("after")
    assert [deployment.metadata("chunks", key)["partition documents"].value for key in ("code", "prose")] == [60, 80]


def test_the_component_gives_the_same_assets(small):
    attributes = {"config": str(small.file), "key_prefix": "team/corpus"}
    component = DataAssetsComponent.resolve_from_yaml(yaml.safe_dump(attributes))
    definitions = component.build_defs(dg.ComponentTree.for_test().load_context)
    dg.Definitions.validate_loadable(definitions)
    assert dg.AssetKey(["team", "corpus", "shards_bpe"]) in definitions.resolve_all_asset_keys()


def two_projects_share(instance, small, other):
    other.write("wiki/a.jsonl", prose(30))
    other.configure(sources={"wiki": {"path": "wiki"}}, tokenizers={}, patches=False)
    first, second = Deployment(small, instance, "first"), Deployment(other, instance, "second")
    dg.Definitions.validate_loadable(dg.Definitions.merge(first.definitions, second.definitions))
    busy = instance.create_run_for_job(
        first.definitions.resolve_job_def("first_update"), status=dg.DagsterRunStatus.STARTED
    )
    assert first.tick().skip_message == "A run is under way."
    assert second.follow()
    instance.report_run_failed(busy)
    assert first.follow()
    for deployment in (first, second):
        deployment.tick("upkeep")
    assert first.colours("shards/bpe") == {"code": "MATERIALIZED", "prose": "MATERIALIZED"}
    assert second.colours("selection") == {"wiki": "MATERIALIZED"}
    return first


def test_two_projects_share_one_instance(small, instance, in_process, tmp_path_factory):
    two_projects_share(instance, small, Workspace(tmp_path_factory.mktemp("other")))


@pytest.fixture
def postgres():
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
    if not programs:
        assert "CI" not in os.environ, ".ci/run installs it"
        pytest.skip("needs Debian's postgresql package")
    user, port = {"user": "postgres"} if os.geteuid() == 0 else {}, free_port()  # The server refuses to run as root.
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, **user)

        def run(program, *arguments):
            subprocess.run([programs / program, "-D", f"{folder}/data", *arguments], check=True, cwd=folder, **user)

        run("initdb", "--no-sync", "-A", "trust", "-U", "test", "-E", "UTF8")
        run("pg_ctl", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k {folder} -F", "start")
        try:
            yield f"postgresql+psycopg2://test@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "-m", "immediate", "stop")


@pytest.mark.slow
def test_it_all_works_with_postgres_storage(small, postgres, in_process, tmp_path_factory):
    settings = {"telemetry": {"enabled": False}, "storage": {"postgres": {"postgres_url": postgres}}}
    small.write("store/data_assets_store.json", '{"format": 1}')
    home = small.write("store/dagster/dagster.yaml", yaml.safe_dump(settings)).parent
    with dg.DagsterInstance.from_config(str(home)) as instance:
        assert "Postgres" in type(instance.event_log_storage).__name__
        first = two_projects_share(instance, small, Workspace(tmp_path_factory.mktemp("other")))
        small.write("code/b.jsonl", "not JSON\n" * 30)
        assert not first.follow()
        assert first.colours("chunks")["code"] == "FAILED" and not first.check("chunks", "few_rejects").passed
        instance.wipe_assets([first.key("raw")])
        first.tick("upkeep")
        assert first.record("raw", "prose")

        schedule = first.definitions.resolve_schedule_def("first_poll_remote_sources_daily")
        context = dg.build_schedule_context(instance, datetime(2030, 1, 2, 3, tzinfo=UTC))
        (request,) = schedule.evaluate_tick(context).run_requests
        assert schedule.job.execute_in_process(request.run_config, instance=instance, tags=request.tags).success

        small.write("prose/b.jsonl", prose(3, seed=1))
        small.run("build", "--partition", "prose")
        assert instance.get_runs(limit=1)[0].job_name == "command_line_build"


def test_a_script_builds_with_no_main_guard_and_no_byte_branch(small):
    small.write("code/b.jsonl", "not JSON\n" * 30)
    small.configure(patches=False, tokenizers={"bpe": {"vocab_size": 300, "train_on": ["prose"]}})
    script = """
import data_assets
print(data_assets.build("data_assets.yaml", select=["shards"], partitions=["prose"]).ok)
result = data_assets.build()
print(result.ok, *result.failures)
"""
    ran = subprocess.run(
        [sys.executable, small.write("mine.py", script)], cwd=small.root, capture_output=True, text=True
    )
    assert ran.stdout.split() == ["True", "False", "chunks[code]"], ran.stderr
    assert {node.asset for node in small.store.refs.all()} == {
        "raw",
        "chunks",
        "selection",
        "tokenizer/bpe",
        "shards/bpe",
    }
