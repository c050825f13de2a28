"""A large file is read in ranges, which give the rows of the whole file and are each done once."""

import codecs
import io
import json
import os
import random
import re
import signal
import subprocess
import sys
from unittest import mock

import pyarrow as pa
import pytest

from data_assets.config.sources import Source
from data_assets.errors import TransientError
from data_assets.sources import chunking, chunks, file_groups, ranges
from data_assets.sources.formats import decoding_of
from data_assets.sources.readers import streams
from data_assets.store.manifests import SourceFile, id_prefix
from tests.sources.conftest import Corpus
from tests.support.disturbance import receipts, wait_for
from tests.support.formats import COMPRESSORS, arrow, encoded, parquet
from tests.support.text import jsonl, prose
from tests.support.workspace import InProcessWorkers, work_done

BAD_LINES = ["", " \t", "oops", '{"text": "a" "b"}', '{"text": null}', '{"title": "a"}', "7", '{"text": "a"} {}']
WRITERS = {
    "a.jsonl": jsonl,
    "a.jsonl.zst": lambda rows: encoded("a.jsonl.zst", rows),
    "a.csv": lambda rows: encoded("a.csv", rows),
    "a.json": lambda rows: json.dumps(rows).encode(),
    "a.arrow": arrow,
    "one_group.parquet": parquet,
    "many_groups.parquet": lambda rows: parquet(rows, row_group_size=7),
}


@pytest.fixture(autouse=True)
def small_ranges(monkeypatch):
    monkeypatch.setattr(file_groups, "RANGE_BYTES", 8000)
    monkeypatch.setattr(file_groups, "ALONE_BYTES", 0)
    monkeypatch.setattr(streams, "BLOCK_BYTES", 500)
    monkeypatch.setattr(InProcessWorkers, "slots", 3)


@pytest.fixture
def written(monkeypatch):
    """An entry for each range, or whole file, whose chunks are written."""
    calls, finish = [], chunking.Chunker.finish
    monkeypatch.setattr(chunking.Chunker, "finish", lambda self: calls.append(1) or finish(self))
    return calls


def records(count):
    return [{"text": text, "n": str(number)} for number, text in enumerate(prose(count, words=30))]


def chunk_files(corpus):
    return [part.files for part in corpus.manifest("chunks[data]").parts]


def in_ranges(name, content, size, shares, skip=0, take=None, rate=1.0, **keys):
    """What all the shares give: each range's hash, and each row as (number, text, meta), with no meta for a reject."""
    file = SourceFile(name, len(content), "", rate=rate, skip=skip, take=take)
    decoding, found = decoding_of(Source(path=name, **keys)), []
    for share in range(shares):
        for each in ranges.Share(file, decoding, size, share, shares).ranges(
            io.BufferedReader(io.BytesIO(content)), None
        ):
            batches = list(each.batches)
            assert all(len(batch) == count for batch, count in batches)
            found.append((each.first_row, each.hash, [row for batch, _ in batches for row in batch.to_pylist()]))
    found.sort(key=lambda entry: entry[0])
    return [entry[1] for entry in found], [
        (row["source_row"], row["text"], None if row["text"] is None else json.loads(row["meta"]))
        for entry in found
        for row in entry[2]
    ]


def line_by_line(text):
    rows = []
    for number, line in enumerate(re.split("\r\r\n|\r\n|\r|\n", text), 1):
        try:
            record = json.loads(line)
        except ValueError:
            record = None
        if isinstance(record, dict) and isinstance(record.get("text"), str):
            rows.append((number, record.pop("text"), record))
        elif line.strip():
            rows.append((number, None, None))
    return rows


def awkward_lines(rng):
    lines = ['{"text": "first"}']
    for number in range(rng.randrange(40)):
        text = "".join(rng.choices('ab "\\\n\r\u2028\x85é中😀', k=rng.choice([0, 3, 20, 20, 500])))
        line = json.dumps({"n": number, "text": text}, ensure_ascii=rng.random() < 0.5)
        lines.append(rng.choice(BAD_LINES) if rng.random() < 0.3 else line)
    # Three CRs in a row may be counted as two lines or as three.
    ends = rng.choice([["\n"], ["\r\n"], ["\r\r\n"], ["\n", "\r\n"], ["\r"]])
    text = "".join(line + rng.choice(ends) for line in [*lines, '{"text": "last"}'])
    return text.rstrip("\r\n") if rng.random() < 0.3 else text


@pytest.mark.parametrize("first_seed", range(0, 120, 30))
def test_ranges_of_json_lines_give_what_python_reads_line_by_line(first_seed, monkeypatch):
    for seed in range(first_seed, first_seed + 30):
        rng = random.Random(seed)
        text, ending = awkward_lines(rng), rng.choice(["", "", "gz", "zst"])
        content = COMPRESSORS.get(ending, bytes)(text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"])))
        skip, take = rng.choice([(0, None)] * 3 + [(rng.randrange(9), rng.choice([None, rng.randint(1, 30)]))])
        monkeypatch.setattr(streams, "BLOCK_BYTES", rng.choice([1, 19, 200]))
        name, size, shares = f"a.jsonl.{ending}".rstrip("."), rng.choice([30, 400]), rng.randint(1, 3)
        assert in_ranges(name, content, size, shares, skip, take)[1] == line_by_line(text)[skip:][:take], seed


@pytest.mark.parametrize("seed", range(12))
def test_ranges_of_parquet_give_its_rows_whatever_the_shares(seed):
    rng = random.Random(seed)
    rows = [row | {"text": None} if rng.random() < 0.1 else row for row in records(rng.randint(2, 80))]
    content = parquet(rows, row_group_size=rng.choice([1, 9, 30, 1000]))
    skip, take = rng.choice([(0, None), (0, None), (1, 50)])
    expected = [(n, row["text"], row["text"] and {"n": row["n"]}) for n, row in enumerate(rows, 1)][skip:][:take]
    hashes, found = in_ranges("a.parquet", content, 2000, rng.randint(2, 5), skip, take)
    assert found == expected
    assert hashes == in_ranges("a.parquet", content, 2000, 1, skip, take)[0]


def test_small_row_groups_are_known_by_their_stored_bytes_and_their_schema():
    table = pa.Table.from_pylist(records(60)).append_column("day", pa.array(range(60), pa.int32()))

    def found(table):
        content = parquet(table, row_group_size=4, compression="none", write_statistics=False)
        share = ranges.Share(SourceFile("a.parquet", len(content), ""), decoding_of(Source(path="a")), 3000, 0, 1)
        return {each.hash for each in share.ranges(io.BufferedReader(io.BytesIO(content)), None)}

    hashes = found(table)
    for row in (0, 30, 59):
        edited = table.set_column(2, "day", pa.array([99 if day == row else day for day in range(60)], pa.int32()))
        assert len(found(edited) - hashes) == 1
    dated = table.set_column(2, "day", table["day"].cast(pa.date32()))
    assert not found(dated) & hashes


def test_row_groups_that_change_once_they_are_hashed_are_refused(tmp_path):
    (path := tmp_path / "a.parquet").write_bytes(content := parquet(records(60), row_group_size=4, compression="none"))
    share = ranges.Share(SourceFile("a.parquet", len(content), ""), decoding_of(Source(path="a")), 3000, 0, 1)
    with path.open("rb", buffering=100) as stream, pytest.raises(TransientError, match="changed while"):
        first = next(share.ranges(stream, None))
        path.write_bytes(content.replace(b"river", b"rover"))
        list(first.batches)


def test_a_range_of_empty_texts_has_few_rows():
    hashes, found = in_ranges("a.arrow", arrow([{"text": ""}] * 1000), 8000, 1)
    assert len(found) == 1000
    assert len(hashes) > 5


def test_ranges_of_a_text_file_give_its_lines():
    lines = [f"Line {number}" if number % 5 else "" for number in range(500)]
    hashes, found = in_ranges("a.txt", codecs.BOM_UTF8 + "\r\n".join(lines).encode(), 1000, 2, per_line=True)
    assert len(hashes) > 3
    assert found == [(number, line, {}) for number, line in enumerate(lines, 1) if line]


@pytest.mark.parametrize("name", ["a.jsonl", "many_groups.parquet"])
def test_a_sample_is_that_of_the_whole_file(name):
    content = WRITERS[name](records(100))
    (_,), whole = in_ranges(name, content, 10**9, 1, rate=0.5)
    assert 30 < len(whole) < 70
    assert in_ranges(name, content, 2000, 2, rate=0.5)[1] == whole


@pytest.mark.parametrize("name", WRITERS)
def test_an_append_redoes_only_the_tail(corpus, name, written, monkeypatch):
    rows = records(160)
    corpus.write(f"data/{name}", WRITERS[name](rows))
    before = chunk_files(corpus.source())
    assert len(before) == len(written) > 2
    corpus.write(f"data/{name}", WRITERS[name](rows := [*rows, {"text": "Appended. " * 20, "n": "160"}]))
    monkeypatch.setattr(InProcessWorkers, "slots", 2)
    assert chunk_files(corpus.source())[: len(before) - 1] == before[:-1]
    assert len(written) - len(before) in (1, 2)
    prefix = id_prefix("data", name)
    assert corpus.rows("id", "text") == [(f"{prefix}-{n}", row["text"]) for n, row in enumerate(rows, 1)]


def test_an_append_gives_the_bytes_of_a_first_build_and_spares_the_shards(corpus, tmp_path_factory, monkeypatch):
    rows, sections = records(160), {"sources": {"data": {"path": "data"}}, "tokenizers": {"bpe": {"vocab_size": 300}}}
    corpus.write("data/a.parquet", parquet(rows[:-3]))
    corpus.configure(**sections).build("shards")
    corpus.write("data/a.parquet", parquet(rows))
    assert work_done(corpus.build("shards"))["shards/bpe[data]"] == 1
    monkeypatch.setattr(InProcessWorkers, "slots", 1)
    (fresh := Corpus(tmp_path_factory.mktemp("fresh"))).write("data/a.parquet", parquet(rows))
    assert chunk_files(fresh.source()) == chunk_files(corpus)


def test_an_edit_is_seen_and_an_inserted_row_moves_the_ids_after_it(corpus, written):
    corpus.write("data/a.jsonl", content := jsonl(records(160)))
    count = len(chunk_files(corpus.source()))
    corpus.write("data/a.jsonl", content := content.replace(b'"n": "70"', b'"n": "xx"'))
    assert corpus.source().rows("meta")[70] == '{"n":"xx"}'
    assert len(written) == count + 1
    corpus.write("data/a.jsonl", content.replace(b', "n": "0"}\n', b',"n": "0"}\n\n'))  # Later ranges keep their bytes.
    assert corpus.source().rows("source_row") == [1, *range(3, 162)]


def test_another_file_reads_no_range_again_and_a_lost_chunk_only_its_own(corpus, written):
    corpus.write("data/b.jsonl", records(160))
    before = chunk_files(corpus.source())
    corpus.write("data/a.jsonl", ["Before."])
    corpus.write("data/c.jsonl", ["After."])
    with mock.patch.object(ranges, "Share", side_effect=AssertionError):
        assert chunk_files(corpus.source())[1:-1] == before
    corpus.store.objects.path(before[1]["documents"]).unlink()
    assert chunk_files(corpus.source())[1:-1] == before
    assert len(written) == len(before) + 3


def test_a_large_file_gets_its_part_of_the_workers(corpus, monkeypatch):
    monkeypatch.setattr(InProcessWorkers, "slots", 4)
    corpus.write("data/a.jsonl", records(300))
    with mock.patch.object(ranges, "Share", wraps=ranges.Share) as share:
        corpus.source()
        assert share.call_count == 4
        for name in "bcde":
            corpus.write(f"data/{name}.jsonl", records(60))
        assert len(corpus.source().rows("id")) == 540
        assert share.call_count == 8


def test_a_file_that_was_read_whole_keeps_its_chunks_until_it_changes(corpus, written):
    corpus.write("data/a.jsonl", records(160))
    with mock.patch.object(chunks, "range_bytes", return_value=None):
        (whole,) = chunk_files(corpus.source())
    corpus.store.objects.path(whole["documents"]).unlink()
    assert chunk_files(corpus.source()) == [whole]
    corpus.write("data/a.jsonl", records(161))
    assert len(chunk_files(corpus.source())) > 2


def test_a_field_divides_each_range_and_rejects_keep_their_rows(corpus):
    rows = [row | {"set": "ab"[number % 2]} for number, row in enumerate(records(450))]
    corpus.write("data/a.jsonl", jsonl(rows[:200]) + b"oops\n" + jsonl(rows[200:]) + b"oops\n")
    corpus.source(partition_by_field="set")
    assert len(corpus.manifest("chunks[data-a]").parts) > 2
    expected = [(f"data-{row['set']}", n + 1 + (n >= 200), row["text"]) for n, row in enumerate(rows)]
    assert corpus.rows("partition", "source_row", "text") == sorted(expected)
    assert corpus.rows("partition", "source_row", role="rejects") == [("data-b", 201), ("data-b", 452)]


def test_text_fields_are_asked_of_the_file_and_not_of_each_range(corpus):
    corpus.write("data/a.jsonl", [{"other": "x" * 90}] * 100 + records(100) + [{"title": "Last"}])
    corpus.configure(checks={"max_reject_rate": 0.9}).source(text_field=["title", "text"])
    assert corpus.rows("source_row") == list(range(101, 202))
    assert "a.jsonl has no field titel" in corpus.failure(text_field=["titel", "text"])


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.zst", "many_groups.parquet"])
def test_a_truncated_file_fails_by_name(corpus, name):
    corpus.write(f"data/{name}", WRITERS[name](records(160))[:-20])
    assert f"{name} is truncated or corrupt" in corpus.failure()


def test_a_file_that_changes_midway_leaves_nothing_wrong_behind(corpus):
    rows = records(400)
    path, finish = corpus.write("data/a.jsonl", content := jsonl(rows)), chunking.Chunker.finish

    def disturbed(self):
        path.write_bytes(content.replace(b"river", b"rover"))
        return finish(self)

    with mock.patch.object(chunking.Chunker, "finish", disturbed):
        state = corpus.configure(sources={"data": {"path": "data"}}).try_build("chunks")["chunks[data]"].state
    assert isinstance(state.error, TransientError)
    path.write_bytes(content)
    assert corpus.source().rows("text") == [row["text"] for row in rows]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.parquet"])
def test_a_killed_build_resumes_inside_the_file(corpus, name):
    texts = [f"{number} {text}" for number, text in enumerate(prose(500) * 120)]
    content = parquet(pa.table({"text": texts})) if name == "a.parquet" else COMPRESSORS["gz"](jsonl(texts), 1)
    corpus.write(f"data/{name}", content)
    corpus.configure(sources={"data": {"path": "data"}}, compute={"workers": 2})
    script = "from data_assets.sources import file_groups; file_groups.RANGE_BYTES = 500_000; "
    command = [sys.executable, "-c", f"{script}from data_assets.cli.main import cli; cli()", "build", "--select=chunks"]
    build = subprocess.Popen(command, cwd=corpus.root, stderr=subprocess.PIPE, start_new_session=True)
    wait_for(lambda: len(receipts(corpus)) >= 3, build)
    os.killpg(build.pid, signal.SIGKILL)
    build.communicate()
    finished = {path: corpus.store.receipts.get(path.stem).parts[0].files["documents"] for path in receipts(corpus)}
    times = {file: corpus.store.objects.path(file).stat().st_mtime_ns for file in finished.values()}
    subprocess.run(command, cwd=corpus.root, check=True, capture_output=True)
    assert len(times) < len(chunk_files(corpus))
    assert times == {file: corpus.store.objects.path(file).stat().st_mtime_ns for file in times}
    assert corpus.rows("source_row", "text") == list(enumerate(texts, 1))
