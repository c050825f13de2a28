"""Ordinary files give the clean file's result."""

import codecs
import csv
import datetime
import json
import subprocess
import sys
from unittest import mock

import pyarrow as pa
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from data_assets.errors import UserError
from tests.support.formats import COMPRESSORS, WRITERS, arrow, delimited, encoded, parquet, tar, zipped
from tests.support.text import jsonl, prose

AWKWARD = st.text(st.sampled_from('"\\,;\t\r\n{}[]: \0\ufeff\u2028a') | st.characters(codec="utf-8"), max_size=20)
WRAPPERS = ["", *(f".{ending}" for ending in COMPRESSORS), ".zip", ".tar", ".tar.gz", ".zst.tar"]
ROWS = [{"text": "one\r\ntwo", "id": "1"}, {"text": "", "id": "2"}, {"text": '\0 "é" \u2028', "id": "3"}]
CLEAN = [(row["text"], {"id": row["id"]}) for row in ROWS]


def documents(rows):
    return [(text, meta) for _, text, meta in rows]


@pytest.mark.parametrize("kind", WRITERS)
@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(AWKWARD, AWKWARD), max_size=8), st.sampled_from(WRAPPERS), st.sampled_from([7, 64, 1 << 20]))
def test_any_documents_come_back_identical(read, kind, pairs, wrapper, block):
    rows = [{"n": str(number), "text": text, "note": note} for number, (text, note) in enumerate(pairs)]
    name = f"a.{kind}{wrapper}"
    with (
        mock.patch("data_assets.sources.readers.streams.BLOCK_BYTES", block),
        mock.patch("data_assets.sources.readers.json_rows.BLOCK_BYTES", block),
    ):
        found = read(name, encoded(name, rows))
    assert found == [(number, row.pop("text"), row) for number, row in enumerate(rows, 1)]


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(AWKWARD.filter(lambda text: not text.startswith("\ufeff")), max_size=5))
def test_any_whole_files_come_back_identical(read, texts):
    archive = tar({f"{number}.py": text.encode() for number, text in enumerate(texts)})
    assert [text for _, text, _ in read("a.tar", archive, files="*.py")] == texts


@pytest.mark.parametrize("kind", ["jsonl", "json", "csv", "tsv"])
@pytest.mark.parametrize(
    "change",
    [
        lambda data: codecs.BOM_UTF8 + data,
        lambda data: data.decode().encode("utf-16"),
        lambda data: data.rstrip(b"\r\n"),
        lambda data: b"\n\r\n" + data + b"\n\n",
        lambda data: data.replace(b"text", b"TEXT"),
        lambda data: data.replace(b"text", b"Content"),
    ],
)
def test_marks_blank_lines_and_case_change_nothing(read, kind, change):
    assert documents(read(f"a b [1].{kind.upper()}", change(encoded(f"a.{kind}", ROWS)))) == CLEAN


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("crlf.jsonl", jsonl(ROWS).replace(b"\n", b"\r\n")),
        ("cr.jsonl", jsonl(ROWS).replace(b"\n", b"\r")),
        ("cr.json", "\r".join(json.dumps(row, indent=2) for row in ROWS).replace("\n", "\r").encode()),
        ("wrapped.json", json.dumps({"version": 1, "data": ROWS, "tags": ["a"]}).encode()),
        ("records.json", json.dumps({"info": {"items": ["a"]}, "Records": ROWS}, indent=2).encode("utf-16")),
        ("lines.json", jsonl(ROWS)),
        ("array.jsonl", json.dumps(ROWS).encode()),
        ("indented.json", "\n".join(json.dumps(row, indent=2) for row in ROWS).encode()),
        ("joined.jsonl", b"".join(codecs.BOM_UTF8 + jsonl([row]) for row in ROWS)),
        ("trailing.csv", delimited([row | {"": ""} for row in ROWS])),
        ("semicolons.csv", delimited(ROWS, ";")),
        ("excel.csv", b"sep=;\r\n" + delimited(ROWS, ";") + b";\r\n;\r\n"),
        ("titled.csv", b"Report,\r\n,\r\n# Exported today\r\n" + delimited(ROWS)),
        ("spaced.csv", 'id, text\n1, "one\r\ntwo"\n2, \n3, "\0 ""é"" \u2028"\n'.encode()),
        ("quoted.csv", delimited(ROWS, quoting=csv.QUOTE_ALL, lineterminator="\r")),
        *[(f"frames.jsonl.{end}", b"".join(pack(jsonl([row])) for row in ROWS)) for end, pack in COMPRESSORS.items()],
        ("skippable.jsonl.zst", b"\x50\x2a\x4d\x18\x02\0\0\0hi" + encoded("a.jsonl.zst", ROWS)),
        ("groups.parquet", parquet(ROWS, row_group_size=1)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_ways_of_saving_change_nothing(read, name, content):
    assert documents(read(name, content)) == CLEAN


def test_zstd_with_the_longest_window_is_read(read):
    parameters = zstandard.ZstdCompressionParameters(window_log=31, enable_ldm=True, ldm_hash_log=10)
    packer = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    content = packer.compress(jsonl(ROWS)) + packer.flush()
    assert zstandard.get_frame_parameters(content).window_size == 1 << 31
    assert documents(read("a.jsonl.zst", content)) == CLEAN


@pytest.mark.parametrize("kind", ["jsonl", "json", "csv", "tsv"])
def test_an_empty_file_has_no_rows(read, kind):
    assert read(f"a.{kind}", b"") == []
    assert read(f"a.{kind}.gz", COMPRESSORS["gz"](b"")) == []


@pytest.mark.parametrize("kind", WRITERS)
def test_format_overrides_the_ending(read, kind):
    content, named = encoded(f"a.{kind}", ROWS), kind.replace("feather", "arrow")
    assert documents(read("part-0", content, format=named)) == CLEAN
    assert documents(read("a.txt.gz", COMPRESSORS["gz"](content), format=named)) == CLEAN
    assert documents(read("a.tar", tar({"a.txt": content}), format=named)) == CLEAN


@pytest.mark.parametrize("kind", WRITERS)
def test_the_texts_of_several_fields_are_joined(read, kind):
    rows = [{"output": "4", "id": "1", "Input": given, "instruction": "Add."} for given in ("", "2 2", None)]
    content = encoded(f"a.{kind}", rows)
    assert documents(read(f"a.{kind}", content, text_field=["instruction", "input", "output"])) == [
        (text, {"id": "1"}) for text in ("Add.\n\n4", "Add.\n\n2 2\n\n4", "Add.\n\n4")
    ]
    with pytest.raises(UserError, match="has no field ouptut"):
        read(f"a.{kind}", content, text_field=["instruction", "ouptut"])


@pytest.mark.parametrize("kind", ["jsonl", "json", "parquet", "arrow"])
def test_the_text_may_lie_in_a_list(read, kind):
    turns = [{"from": "human", "value": "Hi."}, {"from": "gpt", "value": ""}, {"from": "gpt", "value": "Yes?"}]
    content = encoded(f"a.{kind}", [{"turns": turns, "notes": ["a", "b"]}, {"turns": [], "notes": []}])
    assert read(f"a.{kind}", content, text_field="turns.value") == [
        (1, "Hi.\n\nYes?", {"turns": [{"from": turn["from"]} for turn in turns], "notes": ["a", "b"]}),
        (2, None, "no field turns.value"),
    ]
    assert [text for _, text, _ in read(f"a.{kind}", content, text_field="notes")] == ["a\n\nb", ""]


def test_fields_may_come_go_and_change_type(read):
    content = (
        b'{"text":"a","n":1}\n\n{"n":[{"m":null}],"Content":"b","code":200}\n{"text":"c","n":NaN,"big":%d}\n' % 10**30
    )
    assert read("a.jsonl", content) == [
        (1, "a", {"n": 1}),
        (3, "b", {"n": [{"m": None}], "code": 200}),
        (4, "c", {"n": None, "big": 10**30}),
    ]


@pytest.mark.parametrize("write", [parquet, arrow])
def test_columns_of_any_type_become_meta(read, write):
    columns = {
        "text": pa.array(["a", None]).dictionary_encode(),
        "content": pa.array([None, b"b"], pa.large_binary()),
        "inner": [{"name": 'x\\"\n', "tags": ["t"]}, None],
        "score": [0.5, float("nan")],
        "count": [2**62, None],
        "kept": [True, False],
        "day": [datetime.date(2020, 1, 2), None],
    }
    assert documents(read(f"a.{write.__name__}", write(pa.table(columns)))) == [
        (
            "a",
            {
                "inner": {"name": 'x\\"\n', "tags": ["t"]},
                "score": 0.5,
                "count": 2**62,
                "kept": True,
                "day": "2020-01-02",
            },
        ),
        ("b", {"inner": None, "score": None, "count": None, "kept": False, "day": None}),
    ]


@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
def test_the_text_may_lie_inside_an_object(read, kind):
    content = encoded(f"a.{kind}", [{"Pair": {"en": "a", "de": "b"}}])
    assert read(f"a.{kind}", content, text_field="pair.en") == [(1, "a", {"Pair": {"de": "b"}})]


@pytest.mark.parametrize("kind", WRITERS)
def test_a_record_can_be_read_as_all_meta(read, kind):
    rows = [{"question": "q", "text": "t"}]
    assert read(f"a.{kind}", encoded(f"a.{kind}", rows), text_field="*") == [(1, "", rows[0])]


def test_quotes_are_text_in_a_tsv_file_that_does_not_quote(read):
    content = b'id\ttext\n1\t"Well," she said\n2\ta 5" disk\n3\t"open\n'
    assert [text for _, text, _ in read("a.tsv", content)] == ['"Well," she said', 'a 5" disk', '"open']


STRAY = ['"Never again, he said', "A plain row", 'It was 12"', "The last row"]


@pytest.mark.parametrize("line", ["{text}\t{n}", "{n}\t{text}", "{n}\t{text}\tlabel {n}"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("texts", [STRAY, STRAY[::2], STRAY * 2, [STRAY[0], *["Far apart." * 100] * 1200, STRAY[2]]])
def test_stray_quotes_merge_no_rows_of_a_tsv_file(read, line, end, texts):
    content = "".join(line.format(text=text, n=n) + end for n, text in enumerate(["text", *texts]))
    assert [text for _, text, _ in read("a.tsv", content.encode())] == texts


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", b'text,label\nFine,pos\n"Never again,neg\nA plain row,pos\nIt was 12",neg\n'),
        ("a.csv", b'id;text\n1;a 5" disk\n2;"Never again\n3;It was 12"\n'),
        ("a.csv", b'id,text\n1,"Yes, quoted"\n2,"Never again\n3,A plain row\n4,It was 12"\n'),
        ("a.tsv", b'id\ttext\n1\t"Yes\nquoted"\n2\t"Never again\n3\tA plain row\n4\tIt was 12"\n'),
    ],
)
def test_stray_quotes_are_named_where_quotes_enclose_cells(read, name, content):
    with pytest.raises(UserError, match="has a quote that opens in row 2 and closes lines later"):
        read(name, content)


@pytest.mark.parametrize(
    ("kind", "texts"),
    [
        ("csv", ["Dear Bob\nHello, there"]),
        ("csv", ["Call\nf(a,b)", "Yes, quoted"]),
        ("tsv", ["if a:\n\tpass", "Two\nlines"]),
        ("tsv", ['if a == "b":\n\tpass']),
    ],
)
def test_a_cell_of_several_lines_is_not_taken_for_stray_quotes(read, kind, texts):
    content = encoded(f"a.{kind}", [{"id": "1", "text": text} for text in texts])
    assert [text for _, text, _ in read(f"a.{kind}", content)] == texts


@pytest.mark.parametrize(("kind", "delimiter"), [("csv", ","), ("csv", ";"), ("tsv", "\t")])
def test_columns_name_the_cells_of_a_file_with_no_header(read, kind, delimiter):
    content = delimited(ROWS, delimiter)
    for each in (content.partition(b"\n")[2], content):
        assert documents(read(f"a.{kind}", each, columns=["text", "id"])) == CLEAN
    with pytest.raises(UserError, match="name its columns in `columns`"):
        read(f"a.{kind}", content.partition(b"\n")[2])


@pytest.mark.parametrize("content", [b'1, "Yes, a"\n2, b\n', b'1,"Yes, a",\n2,b,\n', b"sep=;\n1;Yes, a\n2;b\n;\n"])
def test_a_file_with_no_header_may_be_saved_in_other_ways(read, content):
    assert documents(read("a.csv", content, columns=["id", "text"])) == [("Yes, a", {"id": "1"}), ("b", {"id": "2"})]


@pytest.mark.parametrize("end", [b"\r", b"\r\n", b"\r\r\n"])
@pytest.mark.parametrize("block", [1, 2, 3, 4, 1 << 20])
def test_any_line_ending_gives_the_same_rows(read, end, block):
    with mock.patch("data_assets.sources.readers.streams.BLOCK_BYTES", block):
        for name, content in [("a.txt", b"one\ntwo\nsix\n"), ("a.jsonl", jsonl(["one", "two", "six"]))]:
            found = read(name, content.replace(b"\n", end), per_line=True)
            assert found == [(1, "one", {}), (2, "two", {}), (3, "six", {})]


@pytest.mark.parametrize("wrap", [lambda texts: texts, lambda texts: {"data": texts}])
def test_a_list_of_strings_is_a_list_of_documents(read, wrap):
    assert read("a.json", json.dumps(wrap(["a", '],"', None, ""]), indent=1).encode()) == [
        (1, "a", {}),
        (2, '],"', {}),
        (3, None, "the text is null"),
        (4, "", {}),
    ]


def test_a_record_with_a_list_is_not_taken_for_a_wrapper(read):
    inner = {"data": [{"text": "inner"}]}
    for record in (inner | {"text": "own"}, {"text": "own"} | inner):
        for count in (1, 2):
            assert documents(read("a.json", jsonl([record] * count))) == [("own", inner)] * count
    assert documents(read("a.json", jsonl([inner]), text_field="data.text")) == [("inner", {"data": [{}]})]
    with pytest.raises(UserError, match="Its fields are: data, test"):
        read("a.json", jsonl([inner | {"test": [{"text": "Held out."}]}]))


def test_a_long_wrapped_list_is_streamed_and_nothing_after_it_is_lost(read):
    content = json.dumps({"data": [{"text": text} for text in prose(50)]}).encode()
    with mock.patch("data_assets.sources.readers.json_rows._WRAPPER_LOOKAHEAD_BYTES", 100):
        assert [text for _, text, _ in read("a.json", content)] == prose(50)
        with pytest.raises(UserError, match="has more data after its list"):
            read("a.json", content * 2)
        with pytest.raises(UserError, match="truncated"):
            read("a.json", content[:-30])


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.text(st.sampled_from('\\"\nué€😀a'), max_size=40), st.booleans(), st.integers(1, 9))
def test_a_long_text_is_decoded_in_pieces_to_the_same(read, text, ascii_only, block):
    content = json.dumps({"id": [1], "text": text}, ensure_ascii=ascii_only).encode()
    with mock.patch.multiple("data_assets.sources.readers.json_rows", BLOCK_BYTES=block, _LARGE_BYTES=1):
        assert read("a.jsonl", content) == [(1, text, {"id": [1]})]


@pytest.mark.parametrize(("name", "pack"), [("a.tar", tar), ("a.zip", zipped)])
def test_a_webdataset_sample_is_one_document_with_its_meta(read, name, pack):
    members = {
        "1.json": b'{\n "url": "u1"\n}',
        "1.png": b"",
        "1.txt": b"One.",
        "2.txt": b"Two.",
        "2.json": b'{"code": "200"}',
        "3.txt": b"Alone.",
        "4.json": b'{"text": "A record."}',
        "5.json": jsonl(["Row 1.", "Row 2."]),
        "5.txt": b"No sample.",
    }
    assert documents(read(name, pack(members))) == [
        ("One.", {"url": "u1"}),
        ("Two.", {"code": "200"}),
        *[(text, {}) for text in ("Alone.", "A record.", "Row 1.", "Row 2.", "No sample.")],
    ]


def test_text_files_are_one_document_or_one_a_line(read):
    content = codecs.BOM_UTF8 + b"a\r\n\r\nb"
    assert read("a.txt", content) == [(1, "a\r\n\r\nb", {})]
    assert read("a.txt.gz", COMPRESSORS["gz"](content), per_line=True) == [(1, "a", {}), (3, "b", {})]
    assert read("a.txt", b"") == [(1, "", {})]


@pytest.mark.parametrize("kind", ["jsonl", "json", "csv", "parquet"])
def test_a_document_of_many_blocks_is_whole(read, kind):
    texts = ["a", 'a "line", and more\n' * 300_000, "b"]
    assert [text for _, text, _ in read(f"a.{kind}", encoded(f"a.{kind}", texts))] == texts


def test_members_names_are_only_labels(corpus):
    names = ["../../up.jsonl", "/etc/root.jsonl", "twice.jsonl", "./twice.jsonl", "README.md", ".git/x.jsonl"]
    corpus.write("data/a.tar", tar([(name, jsonl([name])) for name in names]))
    corpus.source()
    assert corpus.rows("source_file") == [
        f"a.tar/{n}" for n in ("up.jsonl", "etc/root.jsonl", "twice.jsonl", "twice.jsonl#2")
    ]
    assert len(set(corpus.rows("id"))) == 4
    assert corpus.manifest("chunks[data]").counts["left_out"] == 2
    assert not list(corpus.root.parent.rglob("up.jsonl"))


@pytest.mark.slow
def test_a_saved_dataset_keeps_its_splits_and_not_its_caches(corpus):
    import datasets

    texts = {"train": prose(5), "validation_pile": prose(2, seed=1), "holdout": prose(1, seed=2)}
    saved = datasets.DatasetDict({split: datasets.Dataset.from_dict({"text": rows}) for split, rows in texts.items()})
    saved.save_to_disk(corpus.root / "data")
    datasets.load_from_disk(corpus.root / "data")["train"].map(lambda row: {"text": "cached"})
    assert list(corpus.root.glob("data/train/cache-*.arrow"))
    assert sorted(corpus.source().rows("split", "text")) == sorted((s, t) for s, rows in texts.items() for t in rows)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["jsonl.zst", "parquet"])
def test_over_2_gb_in_one_file_is_read_in_bounded_memory(corpus, kind):
    text, count = "fifty million bytes. " * 2_400_000, 44
    if kind == "parquet":
        column = pa.DictionaryArray.from_arrays([0] * count, [text])
        corpus.write("data/a.parquet", parquet(pa.table({"text": column}), compression="zstd", store_schema=False))
    else:
        corpus.write("data/a.jsonl.zst", zstandard.compress(jsonl([text])) * count)
    corpus.configure(sources={"data": {"path": "data"}})
    script = "import resource, sys; from data_assets.cli.main import cli; cli(sys.argv[1:], standalone_mode=False); "
    script += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    command = [sys.executable, "-c", script, "build", "--select", "chunks"]
    output = subprocess.run(command, cwd=corpus.root, capture_output=True, text=True, check=True).stdout
    assert corpus.manifest("chunks[data]").counts["bytes"] == len(text) * count > 2**31
    assert int(output.split()[-1]) < 1_500_000  # kB
