import gzip
import json
import random
import unicodedata

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.curation.oracles import runs
from tests.support.text import jsonl
from tests.support.workspace import work_done

QUESTION = "A keeper lights 14 lanterns each night and 3 go out before dawn so how many still burn"
ANSWER = "灯塔看守人每晚点亮十四盏灯黎明前熄灭三盏还剩十一盏"
WORDS = QUESTION.split()
ROWS = [
    "Intro.\n" + ",\n".join(WORDS[2:15]).upper() + "!",
    "Intro " + " ".join(WORDS[2:14]) + " outro",
    f"开头，{ANSWER[5:18]}。",
    f"开头，{ANSWER[5:17]}。",
]
RECORD = {"question": QUESTION, "choices": {"text": ["no", ANSWER]}, "label": 1}


def parquet(record):
    pq.write_table(pa.Table.from_pylist([record]), sink := pa.BufferOutputStream())
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", jsonl([RECORD])),
        ("a.jsonl.gz", gzip.compress(jsonl([{"text": QUESTION, "code": ANSWER}]))),
        ("a.json", json.dumps([RECORD], indent=2)),
        ("a.parquet", parquet(RECORD)),
        ("a.csv", f"prompt,target\r\n{QUESTION},{ANSWER}\r\n"),
        ("a.txt", f"{QUESTION}\n{ANSWER}\n"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.startswith("a.") else "",
)
def test_thirteen_shared_words_from_any_field_drop_a_document_and_twelve_do_not(workspace, select, name, content):
    workspace.write(f"evals/{name}", content)
    assert select(ROWS, decontaminate="evals") == {0: "contaminated", 2: "contaminated"}


def test_it_agrees_with_sets_of_runs(workspace, select):
    rng = random.Random(0)
    texts = [" ".join(rng.choices("abcdefghij", k=rng.randint(0, 60))) for _ in range(500)]
    workspace.write("evals.jsonl", texts[:30])
    known = {run for text in texts[:30] for run in runs(text, 5)}
    expected = {index for index, text in enumerate(texts[30:]) if known & set(runs(text, 5))}
    assert 20 < len(expected) < 400
    assert select(texts[30:], decontaminate="evals.jsonl", decontaminate_words=5).keys() == expected


@pytest.mark.parametrize("length", [8, 10, 12])
def test_a_short_item_matches_only_whole(workspace, select, length):
    item = WORDS[:length]
    workspace.write("evals.jsonl", [" ".join(item), "seven words are too few to use"])
    rows = [["Quiz.", *item, "Yes."], item[:-1], item[1:], ["So", "seven words are too few to use", "here"], item]
    assert select(list(map(" ".join, rows)), decontaminate="evals.jsonl").keys() == {0, 4}


def test_an_item_matches_in_any_normal_form(workspace, select):
    item = "Quel été a été le plus chaud à Genève ?"
    workspace.write("evals.jsonl", [unicodedata.normalize("NFD", item)])
    assert select([item, "Autre chose."], decontaminate="evals.jsonl").keys() == {0}


def test_each_hit_names_its_item_and_each_file_has_its_counts(workspace, select):
    workspace.write("evals/a.jsonl", ["Too short.", {"question": QUESTION, "answer": "11"}, "Also short."])
    workspace.write("more/a.jsonl", [ANSWER, QUESTION])
    select([*ROWS, QUESTION], decontaminate=["evals", "more"])
    assert workspace.column("SELECT duplicate_of FROM dropped ORDER BY id") == [
        "evals/a.jsonl, row 2",
        "more/a.jsonl, row 1",
        "evals/a.jsonl, row 2",
    ]
    asset, manifest = workspace.project.assets["selection"], workspace.states()["selection[data]"].manifest
    assert [tuple(row.values()) for row in asset.details(manifest)["evaluation files"]] == [
        ("evals/a.jsonl", 3, 2, 2),
        ("more/a.jsonl", 2, 0, 1),
    ]
    assert asset.summary([manifest]).endswith("2 of 5 evaluation items too short to use")


def test_fields_can_be_chosen(workspace, select):
    workspace.write("evals/a.jsonl", [RECORD])
    assert select(ROWS, decontaminate=["evals/*.jsonl"], decontaminate_fields="choices.text") == {2: "contaminated"}


def test_an_edit_to_an_evaluation_file_outdates_the_selection_and_hashes_no_signature_again(workspace, select):
    workspace.write("evals/a.jsonl", [QUESTION])
    assert select(ROWS[::2], decontaminate="evals", dedup="near").keys() == {0}
    assert workspace.states()["selection[data]"].condition == "fresh"
    workspace.write("evals/a.jsonl", [ANSWER])
    assert workspace.states()["selection[data]"].reason == "settings changed: evaluation files"
    assert work_done(workspace.build("selection")) == {"selection[data]": 5}
    assert workspace.column("SELECT source_row FROM dropped JOIN documents USING (id)") == [2]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (None, {}, "evals.jsonl does not exist"),
        (jsonl([RECORD]) + b"broken\n", {}, "evals.jsonl, row 2, cannot be read"),
        ([{"question": "too short"}], {}, "has 8 words"),
        ([RECORD], {"decontaminate_fields": "prompt"}, "Its fields are: question, choices, label"),
        ([RECORD], {"decontaminate_fields": ["question", "choises"]}, "the field 'choises'"),
    ],
)
def test_evaluation_files_that_would_guard_nothing_are_refused(small, content, options, message):
    if content:
        small.write("evals.jsonl", content)
    small.configure(selection={"decontaminate": "evals.jsonl", **options})
    assert message in small.try_build("selection")["selection[code]"].state.reason
