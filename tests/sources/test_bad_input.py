"""A bad row is a reject, a bad file fails its partition by name, and nothing is lost."""

import random
import tracemalloc

import pyarrow as pa
import pytest
import zstandard

from data_assets.errors import TransientError, UserError
from data_assets.sources.readers import files, json_rows
from tests.support.formats import COMPRESSORS, arrow, encoded, parquet, tar
from tests.support.text import jsonl, prose

BAD_ROWS = {
    b'{"text": "a" "b"}': "malformed JSON",
    b'{"text": null}': "the text is null",
    b'{"text": 7}': "the text is not a string",
    b'{"title": "a"}': "no field text, content or code",
    b'{"text": "\xff"}': "invalid UTF-8",
    b'{"text": "a", "title": "\xed\xa0\x80"}': "invalid UTF-8",
    b'{"text": "\\ud800"}': "a lone surrogate",
    b'["text"]': "not a JSON object",
    b'{"text": "a", "deep": ' + b"[" * 100_000 + b"]" * 100_000 + b"}": "nested too deeply",
}


@pytest.mark.parametrize(("bad", "reason"), BAD_ROWS.items(), ids=BAD_ROWS.values())
@pytest.mark.parametrize("frame", [b"%s\n%s\n%s\n", b"[%s,%s,%s]"])
def test_a_bad_json_row_is_rejected_and_the_rest_is_read(read, frame, bad, reason):
    before, rejected, after = read("a.json", frame % (b'{"text": "a"}', bad, b'{"text": "b"}'))
    assert (before, after) == ((1, "a", {}), (3, "b", {}))
    assert rejected[:2] == (2, None)
    assert rejected[2].startswith(reason)


@pytest.mark.parametrize(
    ("bad", "reason"),
    [(b"2,x,y", "3 cells, where the header has 2"), (b"2,\xe9", "invalid UTF-8"), (b'2,"x"y', "a quote in the middle")],
)
def test_a_bad_csv_row_is_rejected_and_the_rest_is_read(read, bad, reason):
    before, rejected, after = read("a.csv", b'id,text\n1,a\n%s\n3,"b\n""\xc3\xa9"\n' % bad)
    assert (before, after) == ((1, "a", {"id": "1"}), (3, 'b\n"é', {"id": "3"}))
    assert rejected[2].startswith(reason)


@pytest.mark.parametrize("write", [parquet, arrow])
def test_a_bad_cell_is_rejected_and_the_rest_is_read(read, write):
    def strings(*values):
        return pa.array(values, pa.binary()).view(pa.string())

    tags = pa.ListArray.from_arrays(range(6), strings(b"", b"", b"", b"\xff", b""))
    table = pa.table({"text": strings(b"a", None, b"\xff", b"c", b"d"), "tags": tags})
    assert [(text, meta) for _, text, meta in read(f"a.{write.__name__}", write(table))] == [
        ("a", {"tags": [""]}),
        (None, "the text is null"),
        (None, "invalid UTF-8"),
        (None, "invalid UTF-8"),
        ("d", {"tags": [""]}),
    ]


@pytest.mark.parametrize(
    "kind", ["json", "parquet", "arrow", "feather", "jsonl.zip", *(f"jsonl.{ending}" for ending in COMPRESSORS)]
)
def test_a_file_cut_anywhere_is_refused(read, kind):
    content = encoded(f"a.{kind}", prose(20))
    for end in {1, len(content) - 1, len(content) - 8, *random.Random(0).sample(range(1, len(content)), 25)}:
        with pytest.raises(UserError, match=rf"^a\.{kind}.* is truncated or corrupt"):
            read(f"a.{kind}", content[:end])


@pytest.mark.parametrize(
    "kind", ["parquet", "arrow", "feather", "zip", "tar", "tgz", "txt.gz", *(f"jsonl.{end}" for end in COMPRESSORS)]
)
def test_0_bytes_are_no_whole_file_of_a_format_with_a_header(read, kind):
    with pytest.raises(UserError, match=rf"^a\.{kind} is truncated or corrupt: it has 0 bytes"):
        read(f"a.{kind}", b"")


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.parquet.gz", COMPRESSORS["gz"](b"")), ("a.tar", tar({"b.csv.gz": b""}))],
    ids=["gz", "tar"],
)
def test_0_bytes_are_refused_inside_another_file(read, name, content):
    with pytest.raises(UserError, match="it has 0 bytes"):
        read(name, content)


def test_a_file_that_becomes_0_bytes_displaces_nothing(corpus):
    corpus.write("data/a.jsonl.gz", encoded("a.jsonl.gz", ["Whole."]))
    corpus.source().write("data/a.jsonl.gz", b"")
    assert "a.jsonl.gz is truncated" in corpus.failure()
    assert corpus.rows("text") == ["Whole."]


def damaged(data, at):
    return data[:at] + bytes([data[at] ^ 0xFF]) + data[at + 1 :]


TWO_MEMBERS = tar({"a.jsonl": jsonl(["a"]), "b.jsonl": jsonl(["b"])})


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", b'{"text": "a"}\n{"text": "b', "truncated or corrupt: it stops in the middle of row 2"),
        ("a.csv", b'id,text\n1,a\n2,"b\nc', "a quote that opens in row 2 is not closed"),
        ("a.csv", b'id,text\n1,"a\n2,b\n3,"c"\n', "a quote that opens in row 1 is not closed"),
        ("rows.json", b'["1", "a"]\n["2", "b"]\n', "more than one list of strings"),
        ("headless.csv", b"1,a\n2,text\n3,b\n", "has no field text"),
        ("cut.tar", TWO_MEMBERS[:1024], "no end marker"),
        ("header.tar", damaged(TWO_MEMBERS, 1030), "header is damaged"),
        ("nested.tar", tar({"b.tar": TWO_MEMBERS}), "nested.tar/b.tar is an archive inside an archive"),
        ("code.tar", tar({"b.py": b"pass"}), "code.tar has no data files"),
        *[
            (f"second.jsonl.{ending}", pack(jsonl(["a"])) + damaged(pack(jsonl(["b"])), 0), "truncated or corrupt")
            for ending, pack in COMPRESSORS.items()
        ],
        ("a.parquet", b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        ("a.jsonl.zst", b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        *[
            (f"a.{kind}", encoded(f"a.{kind}", [row]), message)
            for kind in ("jsonl", "csv", "parquet")
            for row, message in [
                ({"body": "a", "id": "1"}, "has no field text, content or code. Its fields are: body, id"),
                ({"code": "a", "text": "b"}, "has both code and text in row 1"),
            ]
        ],
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_fault(read, name, content, message):
    with pytest.raises(UserError, match=message) as caught:
        read(name, content)
    assert str(caught.value).startswith(name)


@pytest.mark.parametrize(
    ("name", "start", "filler", "message"),
    [
        ("a.jsonl.zst", b'{"text": "', b"a", "over 256 MB"),
        pytest.param("a.json.zst", b'[{"text": "', b"a", "over 256 MB", marks=pytest.mark.slow),
        pytest.param("a.csv.zst", b'text\n"', b"a", "over 256 MB", marks=pytest.mark.slow),
        ("a.txt.zst", b"", b"a", "over 256 MB"),
    ],
)
def test_100_gb_in_a_small_file_is_refused_in_bounded_memory(read, name, start, filler, message):
    content = zstandard.compress(start) + zstandard.compress(filler * 50_000_000) * 2000
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match=message):
            read(name, content)
        assert tracemalloc.get_traced_memory()[1] < 1_200_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("name", "start", "filler", "end"),
    [
        ("a.jsonl.zst", b'{"text": "a", "more": [', b"{},", b"{}]}\n"),
        ("a.jsonl.zst", b"[0,", b"{},", b"{}]\n"),
        ("a.json.zst", b"[[", b"[],", b"[]]]"),
        ("a.csv.zst", b'id,text\n"1"', b",,,", b'"a"\n'),
    ],
)
def test_a_row_of_millions_of_values_is_refused_before_it_is_decoded(read, name, start, filler, end):
    content = zstandard.compress(start + filler * 6_000_000 + end)
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match="over 5,000,000 values"):
            read(name, content)
        assert tracemalloc.get_traced_memory()[1] < 150_000_000
    finally:
        tracemalloc.stop()


def test_commas_in_a_text_are_not_values(read):
    text = "," * 6_000_000
    for name in ("a.jsonl", "a.csv"):
        assert read(name, encoded(name, [text])) == [(1, text, {})]


def test_endless_blank_lines_are_a_bomb(read):
    with pytest.raises(UserError, match="decompression bomb"):
        read("a.jsonl.zst", zstandard.compress(b"\n" * 50_000_000) * 20)


def test_a_bad_partition_fails_by_name_while_the_others_finish(corpus):
    corpus.write("good/a.jsonl", jsonl(prose(200)) + b"oops\n")
    corpus.write("cut/a.jsonl.zst", encoded("a.jsonl.zst", prose(50))[:-9])
    corpus.write("messy/a.jsonl", jsonl(prose(50)) + b"oops\n")
    corpus.write("empty/README.md", "Nothing yet.")
    names = ["good", "cut", "messy", "empty", "absent"]
    outcomes = corpus.configure(sources={name: {"path": name} for name in names}).try_build("chunks")
    failed = {name: outcome.state.reason for name, outcome in outcomes.items() if outcome.state.condition == "failed"}
    assert failed.keys() == {"chunks[cut]", "chunks[messy]", "raw[empty]", "raw[absent]"}
    assert "a.jsonl | 51 | malformed JSON" in failed["chunks[messy]"]
    assert "has no data files (left out: 1 not data)" in failed["raw[empty]"]
    assert failed["raw[absent]"].endswith("absent does not exist")
    assert corpus.rows("partition", "source_file", "source_row", role="rejects") == [("good", "a.jsonl", 201)]
    assert corpus.configure(checks={"max_reject_rate": 0.05}).build("chunks", partitions=["messy"])


def test_a_row_that_a_reader_loses_fails_a_check(corpus, monkeypatch):
    decode_rows = json_rows._decode_rows

    def losing(*arguments):
        rows = decode_rows(*arguments)
        rows.numbers, rows.texts, rows.metas = rows.numbers[1:], rows.texts[1:], rows.metas[1:]
        return rows

    monkeypatch.setattr(json_rows, "_decode_rows", losing)
    corpus.write("data/a.jsonl", prose(5))
    assert "rows_add_up" in corpus.failure()


@pytest.mark.parametrize("change", ["cut", "grown", "edited", "removed"])
def test_a_file_that_changes_while_it_is_read_is_a_transient_error(corpus, monkeypatch, change):
    content = jsonl(prose(4000))
    path = corpus.write("data/a.jsonl", content)
    read_json = files.read_json

    def disturbed(*arguments):
        changed = {"cut": content[:-200_005], "grown": content * 2, "edited": content.replace(b"river", b"rover")}
        path.write_bytes(changed[change]) if change in changed else path.unlink()
        return read_json(*arguments)

    monkeypatch.setattr(files, "read_json", disturbed)
    state = corpus.configure(sources={"data": {"path": "data"}}).try_build("chunks")["chunks[data]"].state
    assert isinstance(state.error, TransientError)
    assert "a.jsonl changed while it was being read" in state.reason
    monkeypatch.undo()
    path.write_bytes(content)
    assert len(corpus.source().rows("id")) == 4000
