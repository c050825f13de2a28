import pytest


@pytest.mark.slow
def test_a_backfill_shows_the_overlap_and_finishes_beside_a_failing_partition(deployment, small):
    for name in ("code", "prose"):
        small.write(f"{name}/b.jsonl", ["In both."])
    small.configure(selection={"dedup": "exact", "dedup_scope": "all"})
    assert deployment.backfill(["selection"], "code", "prose").success
    metadata = deployment.record("duplicates").asset_materialization.metadata
    row = {"dropped from": "prose", "kept in": "code", "duplicates": 1, "near": 0}
    assert row in [record.data for record in metadata["overlap"].records]
    assert "plot: overlap" in metadata

    small.write("code/c.jsonl", "not JSON\n" * 30)
    small.write("prose/c.jsonl", ["New."])
    assert not deployment.backfill(["selection"], "code", "prose").success
    assert deployment.colours("selection") == {"code": "FAILED", "prose": "MATERIALIZED"}
    assert small.column("SELECT count(*) FROM kept WHERE text IN ('In both.', 'New.')") == [2]
