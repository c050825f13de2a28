import shutil

import dagster as dg

from data_assets.orchestration.project_definitions import definitions_for
from data_assets.orchestration.recording import open_instance
from tests.support.workspace import Workspace


def test_materializing_in_dagster_gives_the_same_store_as_build(small, tmp_path_factory):
    twin = Workspace(tmp_path_factory.mktemp("twin"))
    shutil.copytree(small.root, twin.root, dirs_exist_ok=True)
    twin.build()
    definitions = definitions_for(small.file)
    dg.Definitions.validate_loadable(definitions)
    with open_instance(small.project) as instance:
        for key in ("code", "prose"):
            result = definitions.resolve_job_def("all_assets").execute_in_process(instance=instance, partition_key=key)
            assert all(evaluation.passed for evaluation in result.get_asset_check_evaluations())
        event = instance.get_latest_materialization_event(dg.AssetKey("chunks"))
    states = small.states()
    assert event.asset_materialization.tags["dagster/data_version"] == states["chunks[prose]"].manifest.data_version
    assert {name: s.manifest.id for name, s in states.items()} == {n: s.manifest.id for n, s in twin.states().items()}
