import base64
import warnings

import pytest

from data_assets.config.mixtures import Phase
from data_assets.errors import UserError
from data_assets.loading.freshness import OutdatedWarning
from tests.support.mixing import PHASES, mix, mixture_loader, rows_in, streams_of
from tests.support.workspace import work_done


def test_the_table_has_the_tokens_that_there_are_and_those_that_the_loader_takes(mixed, documents):
    table, rows = mixed.sql("FROM mixtures"), rows_in(mixture_loader(mixed))
    served = {1: streams_of(rows[:626]), 2: streams_of(rows[626:])}
    assert {(row["phase"], row["partition"]) for row in table} == {(n, name) for n in served for name in served[n]}
    for row in table:
        assert row["available"] == sum(map(len, documents[row["partition"]]))
        assert abs(row["taken"] - len(served[row["phase"]][row["partition"]])) <= 80
        assert row["epochs"] == row["taken"] / row["available"]
    assert mixed.column("SELECT sum(taken) FROM mixtures GROUP BY phase ORDER BY phase") == [20_011, 12_000]

    asset, manifest = mixed.project.assets["mixture/main"], mixed.states()["mixture/main"].manifest
    assert [row["taken"] for row in asset.details(manifest)["tokens by phase"]] == [row["taken"] for row in table]
    picture = base64.b64decode(dict(asset.plots(manifest))["epochs"].markdown.split(",")[1][:-1]).decode()
    assert all(f"{row['epochs']:.2f} in phase {row['phase']}" in picture for row in table)


def test_one_token_beyond_max_epochs_over_all_phases_blocks_it(editable, documents):
    size = sum(map(len, documents["digits"]))

    def phases(extra):
        return [{"tokens": tokens, "weights": {"digits": 1}} for tokens in (size, size + extra)]

    assert work_done(mix(editable, phases(0), max_epochs=2).build()).keys() == {"mixture/main"}
    reason = mix(editable, phases(1), max_epochs=2).try_build()["mixture/main"].state.reason
    assert "check within_max_epochs: 1 found in 1 partitions\n  digits | 2.0" in reason
    with pytest.warns(OutdatedWarning, match="the last build of mixture/main failed"):
        assert len(streams_of(rows_in(mixture_loader(editable)))["digits"]) == 2 * size
    mix(editable, phases(1), max_epochs=2.1).build()


def test_a_weight_for_no_partition_fails_it(editable):
    editable.configure(mixtures={"new": {"phases": [PHASES[0], {"tokens": 5, "weights": {"cod": 1}}]}})
    reason = editable.try_build()["mixture/new"].state.reason
    assert reason == "the weights of phase 2: there is no partition 'cod'; did you mean 'code'?"
    with pytest.raises(UserError, match="mixture/new has failed"):
        editable.open().token_batches(mixture="new")
    with pytest.raises(UserError, match="needs the tokenizer 'gpt2'"):
        editable.configure(mixtures={"new": {"phases": PHASES, "tokenizer": "gpt2"}}).try_build()


def test_a_partition_with_no_weight_neither_outdates_nor_blocks_it(editable):
    phases = [{"tokens": 500, "weights": {"web-*": 1, "web-b": 0}}]
    mix(editable, phases).build()
    editable.write("code/more.jsonl", ["print(1)"])
    (editable.root / "web-b/train.jsonl").write_text("{not JSON")
    assert editable.states()["mixture/main"].condition == "fresh"
    assert editable.try_build()["chunks[web-b]"].state.condition == "failed"
    with warnings.catch_warnings(action="error", category=OutdatedWarning):
        assert mixture_loader(editable).partitions == ["web-a"]

    editable.configure(sources=editable.config["sources"] | {"web-c": {"path": "web-b"}})
    assert editable.try_build()["mixture/main"].state.blocked
    with pytest.warns(OutdatedWarning, match="not built for web-c"):
        mixture_loader(editable)
    outcomes = mix(editable, [{"tokens": 500, "weights": {"web-a": 1, "web-d": 0}}]).try_build()
    assert "there is no partition 'web-d'" in outcomes["mixture/main"].state.reason


@pytest.mark.parametrize(
    ("given", "count"),
    [
        ("9B", 9 * 10**9),
        ("1.1T", 11 * 10**11),
        ("4.1m", 4_100_000),
        ("2e9", 2 * 10**9),
        (3e3, 3000),
        ("1,500k", 1_500_000),
    ],
)
def test_budgets_are_read_exactly(given, count):
    assert Phase(tokens=given, weights={"a": 1}).tokens == count


@pytest.mark.parametrize("given", ["1,5B", "9GB", 1.5, True, -1, 0])
def test_other_budgets_are_refused(given):
    with pytest.raises(ValueError, match="tokens"):
        Phase(tokens=given, weights={"a": 1})
