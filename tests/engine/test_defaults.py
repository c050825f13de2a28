"""What must hold with no setting beyond the one that is being tried."""

import io
import json
import zipfile
from unittest import mock

import pytest

from data_assets.engine.plan import retire_leftovers
from data_assets.engine.work import lost_worker_error
from data_assets.errors import UserError
from data_assets.machine import default_workers
from data_assets.sources.lineage import find_document
from tests.support.text import prose

GB = 1 << 30


def test_a_build_retires_nothing_that_was_added_since_it_began(small):
    small.build("chunks")
    began = small.project
    small.write("late/a.jsonl", prose(3))
    small.configure(sources=small.config["sources"] | {"late": {"path": "late"}}).build("chunks")
    assert retire_leftovers(began) == []
    assert small.column("SELECT count(*) FROM documents WHERE partition = 'late'") == [3]


def test_a_store_cannot_be_a_url(small):
    result = small.configure(store="s3://bucket/x").run("build", check=False)
    assert result.returncode == 1 and "cannot be a URL" in result.stderr
    assert not (small.root / "s3:").exists()


def test_where_keeps_the_same_rows_in_any_time_zone(workspace, monkeypatch):
    workspace.write("a/0.jsonl", [{"text": f"hour {h}", "at": f"2020-01-01 {h:02}:30:00+00"} for h in range(24)])
    where = "(meta->>'at')::TIMESTAMPTZ >= '2020-01-01 12:00'"
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    workspace.configure(sources={"a": {"path": "a"}}, selection={"where": where}).run("build", "--select", "selection")
    assert set(workspace.column("SELECT text FROM kept")) == {f"hour {hour}" for hour in range(12, 24)}


def test_a_first_build_with_where_leaves_no_fit_behind_its_data(small):
    small.configure(selection={"where": "length(text) > 200"}).build("tokenizer")
    records = json.loads(small.run("status", "--json").stdout)
    assert [record["data_moved_on"] for record in records if record["asset"] == "tokenizer/bpe"] == [[]]


@pytest.mark.parametrize("where", ["lenght(text) > 5", "stars > 5", "length(text)"])
def test_a_dry_run_refuses_a_where_that_cannot_run(small, where):
    result = small.configure(selection={"where": where}).run("build", "--dry-run", check=False)
    assert result.returncode == 1 and "selection.where" in result.stderr
    assert not small.store.exists()


def test_a_misspelt_language_is_refused_where_it_would_choose_the_parser(small):
    def configure(language, structure=True):
        sources = {"code": {"path": "code", "language": language}}
        return small.configure(sources=sources, tokenizers={"bpe": {"structure": structure}}).project

    for wrong, right in [("pyhton", "python"), ("javscript", "javascript"), ("Rusty", "rust")]:
        with pytest.raises(UserError, match=f"did you mean '{right}'"):
            configure(wrong)
    for language in ("ruby", "typescript", "ja", "russian", "javanese", "japanese", "C++"):
        assert "structure/bpe" in configure(language).assets
    assert configure("pyhton", structure=False)


@pytest.mark.parametrize("error", [MemoryError(), lost_worker_error()])
def test_a_fit_that_runs_out_of_memory_names_sample_mb(small, error):
    with mock.patch("data_assets.tokenization.training.train_tokenizer", side_effect=error):
        assert "sample_mb" in small.try_build("tokenizer")["tokenizer/bpe"].state.reason


@pytest.mark.parametrize(
    ("groups", "files", "workers"),
    [
        ("0::/pod/box", {"pod/box/cpu.max": "max 100000", "pod/box/memory.max": "max"}, 64),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/pod/box", {"pod/box/memory.max": "max", "pod/memory.max": 4 * GB}, 4),
        ("0::/", {"memory.max": GB // 2}, 1),
        ("2:cpu,cpuacct:/docker/a", {"cpu,cpuacct/cpu.cfs_quota_us": 200, "cpu,cpuacct/cpu.cfs_period_us": 100}, 2),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100}, 64),
        ("4:memory:/job", {"memory/job/memory.limit_in_bytes": 5 * GB}, 5),
    ],
)
def test_the_default_workers_fit_a_container(workspace, groups, files, workers):
    workspace.write("proc/self/cgroup", f"{groups}\n")
    for name, content in files.items():
        workspace.write(f"sys/fs/cgroup/{name}", f"{content}\n")
    with mock.patch("os.sched_getaffinity", return_value=range(64)), mock.patch("os.sysconf", return_value=GB):
        assert default_workers(workspace.root) == workers


def test_a_file_stands_for_its_first_document_wherever_that_is(workspace):
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as members:
        members.writestr("a.txt", "In a.")
        members.writestr("b.txt", "In b.")
    workspace.write("plain/late.jsonl", '\n{"text": "After a blank line."}\n')
    workspace.write("plain/pack.zip", archive.getvalue())
    workspace.write("mixed/all.jsonl", [{"text": "First.", "kind": "z"}, {"text": "Second.", "kind": "a"}])
    sources = {"plain": {"path": "plain"}, "mixed": {"path": "mixed", "partition_by_field": "kind"}}
    workspace.configure(sources=sources).run("build", "--select", "chunks")
    paths = ["plain/late.jsonl", "pack.zip", "plain/pack.zip/b.txt", "all.jsonl"]
    texts = [find_document(workspace.store, path)[1].text for path in paths]
    assert texts == ["After a blank line.", "In a.", "In b.", "First."]
