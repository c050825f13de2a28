"""A new asset takes one declaration and one line of `graph.py`; and keys hold only what affects the bytes."""

import re

import dagster as dg
import pyarrow.compute as pc
import pytest
from click.testing import CliRunner

from data_assets import graph, plots
from data_assets.cli.main import cli
from data_assets.config.entropy import Entropy, Patches
from data_assets.config.tokenizers import Tokenizer
from data_assets.engine.asset import Asset
from data_assets.engine.checks import Check
from data_assets.engine.context import Output
from data_assets.engine.work import Unit
from data_assets.orchestration import build_definitions
from data_assets.orchestration.recording import open_instance
from data_assets.store.manifests import Part
from data_assets.store.refs import Node
from data_assets.store.schema import KEY_COLUMNS, KEYS, Column, Table
from data_assets.store.side_files import KEPT_ROLES
from data_assets.store.tables import map_arrow
from tests.support.text import prose
from tests.support.workspace import InProcessWorkers, work_done


def count_spaces(task):
    kept = task.kept([*KEY_COLUMNS, "text"])
    batch = kept.select(KEY_COLUMNS).append_column("spaces", pc.count_substring(kept["text"], " "))
    return [Part({"spacing": task.write_arrow(batch)}, {"documents": len(batch)})]


class Spacing(Asset):
    kind = "spacing"
    description = "How many spaces each document has."
    upstream = ("selection",)
    tables = (Table("spacing", (*KEYS, Column("spaces", "int32", "How many.", ("text",)))),)

    @classmethod
    def checks(cls, config, name):
        return [Check("has_spaces", "Each has one.", "SELECT id FROM spacing WHERE spaces = 0", blames_data=True)]

    def build(self, context):
        return context.map_chunks(count_spaces, KEPT_ROLES)

    def plots(self, manifest):
        paths, _ = plots.some_files(self.store, manifest, "spacing")
        yield "spaces", plots.lengths("Documents by spaces", [map_arrow(path)["spaces"] for path in paths])


class Census(Asset):
    kind, scope = "census", "all"
    description = "The documents of all partitions, counted."
    upstream = ("selection",)

    def build(self, context):
        return Output([Part(counts={"documents": sum(each.counts["documents"] for each in context.partitions)})])


@pytest.fixture
def command(small, monkeypatch):
    monkeypatch.setattr("data_assets.engine.build.start_workers", InProcessWorkers)
    small.configure(tokenizers={}, patches=False)
    return lambda *arguments: CliRunner().invoke(cli, [*arguments, "-c", str(small.file)])


def test_one_declaration_shows_everywhere(small, command, monkeypatch):
    monkeypatch.setattr(graph, "KINDS", [*graph.KINDS, Spacing])
    assert re.search(r"^spacing +2 fresh +2 ", command("build").output, re.MULTILINE)
    assert "spacing 2 fresh 140 documents" in " ".join(command("status").stdout.split())
    query = "SELECT count(*) AS n FROM spacing JOIN kept USING (id) WHERE spaces = len(string_split(text, ' ')) - 1"
    assert command("sql", query, "--json").stdout == '[{"n": 140}]\n'

    (assets,) = build_definitions(small.file).assets
    key = dg.AssetKey("spacing")
    assert dg.AssetCheckKey(key, "has_spaces") in assets.check_keys
    assert assets.specs_by_key[key].metadata["dagster/column_schema"].columns[-1].name == "spaces"
    with open_instance(small.project) as instance:
        assert "plot: spaces" in instance.get_latest_materialization_event(key).asset_materialization.metadata

    (old,) = small.store.current(Node("spacing", "prose")).files
    small.write("prose/a.jsonl", prose(80, seed=1))
    assert command("build").exit_code == command("gc", "--keep-days=0").exit_code == 0
    assert not small.store.objects.holds(old) and command("sql", query, "--json").stdout == '[{"n": 140}]\n'
    small.write("prose/b.jsonl", ["Unspaced."])
    assert "spacing[prose] failed: check has_spaces: 1 found" in command("build").output


def test_an_asset_over_all_partitions_follows_each_of_them(small, command, monkeypatch):
    monkeypatch.setattr(graph, "KINDS", [*graph.KINDS, Census])
    assert command("build", "--select", "census", "--partition", "code").exit_code == 0
    assert small.states()["census"].manifest.counts == {"documents": 140}
    small.write("prose/b.jsonl", prose(3, seed=1))
    assert small.states()["census"].reason == "selection[prose] is outdated"
    assert small.build()["census"].state.manifest.counts == {"documents": 143}
    assert (
        small.configure(sources={"code": {"path": "code"}}).build()["census"].state.manifest.counts["documents"] == 60
    )


def test_a_unit_cannot_read_what_it_has_not_declared(small, monkeypatch):
    def build(self, context):
        file = context.inputs["selection"].files[0]
        return Output(context.run([Unit("0" * 32, lambda task: task.read(file))]))

    monkeypatch.setattr(graph, "KINDS", [*graph.KINDS, type("Undeclared", (Spacing,), {"build": build})])
    assert "has not declared" in small.try_build("spacing")["spacing[code]"].state.reason


def test_rewording_a_check_outdates_nothing_and_a_new_limit_only_judges_again(small):
    def states(**check):
        small.configure(checks={"custom": {"mine": {"sql": "FROM documents WHERE bytes < 0", **check}}})
        return {small.states()[f"chunks[{key}]"].reason for key in ("code", "prose")}

    states()
    small.build("chunks")
    assert states(description="In other words.") == {""}
    assert states(max_rate=0.5) == {"its checks changed"}
    assert not work_done(small.build("chunks"))


@pytest.mark.parametrize("spelt_out", [True, False])
def test_a_release_that_changes_defaults_refits_nothing(small, spelt_out):
    old = {Tokenizer: {"min_frequency": 2, "sample_mb": 100}, Entropy: {"seed": 0}, Patches: {"target_size": 4.5}}
    written = {section: values if spelt_out else {} for section, values in old.items()}
    small.configure(tokenizers={"bpe": written[Tokenizer]}, entropy=written[Entropy], patches=written[Patches]).build()

    def set_defaults(added):
        for section, values in old.items():
            for name, value in values.items():
                section.model_fields[name].default = value + added
            section.model_rebuild(force=True)
        type(small.project.config).model_rebuild(force=True)

    try:
        set_defaults(1)
        assert small.project.config.patches.target_size == (4.5 if spelt_out else 5.5)
        assert {state.condition for state in small.states().values()} == {"fresh"}
    finally:
        set_defaults(0)
