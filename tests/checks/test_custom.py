import pytest

from data_assets.errors import UserError
from tests.support.workspace import work_done


def with_check(workspace, sql, name="mine", **options):
    return workspace.configure(checks={"custom": {name: {"sql": sql, **options}}})


def test_a_users_check_blocks_and_shows_its_rows(built, failure):
    for name in ("one", "two"):
        built.write(f"{name}/b.jsonl", [{"text": "costs $$ or $documents", "tags": ["x"]}])
    sql = "WITH priced AS (FROM kept WHERE text LIKE '%$$ or $documents')\nSELECT id, meta->'$.tags' FROM priced; "
    with_check(built, sql)
    verdict = failure("selection", "mine")
    assert verdict.blocking
    assert verdict.examples[0].endswith('| ["x"]')
    assert built.column("SELECT count(*) FROM kept") == [240]
    with_check(built, sql, max_rate=0.01).build("selection")
    assert built.column("SELECT count(*) FROM kept") == [242]


def test_a_check_runs_on_the_last_asset_it_reads_and_redoes_no_work(built, failure):
    sql = "SELECT id, input_ids[:2] FROM documents JOIN shards USING (id) WHERE length > 99 -- not from patches"
    assert not work_done(with_check(built, sql, blocking=False).build())
    failure("shards/other", "mine")
    assert sorted(built.column("SELECT DISTINCT asset FROM checks WHERE name = 'mine'")) == [
        "shards/bpe",
        "shards/other",
    ]
    with_check(built, sql, blocking=False, asset="shards/bpe").build()
    assert built.column("SELECT DISTINCT asset FROM checks WHERE name = 'mine'") == ["shards/bpe"]


@pytest.mark.parametrize(
    ("sql", "options", "message"),
    [
        ("FROM docs", {}, "reads none of the views"),
        ("FROM shards", {"asset": "chunks"}, "cannot read shards"),
        ("FROM shards JOIN patches USING (id)", {}, "cannot read shards"),
        ("FROM documents, shards", {"asset": "chunks"}, "cannot read shards"),
        ("FROM structure", {}, "no asset 'structure'"),
        ("FROM shards", {"asset": "shards/bp"}, "did you mean 'shards/bpe'"),
        ("FROM kept", {"name": "few_empty"}, "built-in check of that name"),
    ],
)
def test_a_check_that_could_never_fail_is_refused(small, sql, options, message):
    with pytest.raises(UserError, match=message):
        with_check(small, sql, **options).build()


def test_a_query_that_cannot_run_gives_one_message(small):
    reason = with_check(small, "SELECT txt FROM documents").try_build("chunks")["chunks[code]"].state.reason
    assert reason.startswith("check mine: it could not run")
    assert "txt" in reason
    assert "concat_ws" not in reason


def test_kept_follows_the_selection_while_newer_chunks_wait(built):
    built.write("one/b.jsonl", ["not yet selected"])
    built.build("chunks")
    assert built.sql("SELECT (SELECT count(*) FROM documents) d, (SELECT count(*) FROM kept) k") == [
        {"d": 241, "k": 240}
    ]
