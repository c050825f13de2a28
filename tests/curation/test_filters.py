import random

import pyarrow as pa
import pytest

from data_assets.curation.builtin.starcoder import starcoder
from tests.support.text import code
from tests.support.workspace import work_done

SENTENCE = "The keeper walked to the harbour and counted every lantern with care. "
GOOD = SENTENCE * 10


def test_each_gopher_rule_is_its_own_reason(select):
    cases = {
        "few_words": "to the sea " * 16 + "now",
        "many_words": SENTENCE * 8400,
        "short_words": "to be a b c " * 20,
        "long_words": "to be " + "incomprehensibilities " * 60,
        "many_hashes": GOOD + "#tag " * 20,
        "many_ellipses": GOOD + "well... hmm… " * 10 + "yes",
        "bullet_lines": f"  • {SENTENCE}\r\n- {SENTENCE}\r\n" * 5,
        "ellipsis_lines": f"{SENTENCE}\n{SENTENCE} and... \n" * 5,
        "few_alphabetic_words": GOOD + "1234 " * 25,
        "few_stop_words": "Der Wärter zählte jede Laterne the Hafen entlang " * 10,
    }
    borderline = ["with the sea " * 16 + "and back", f"- {SENTENCE}\n" * 9 + SENTENCE, "to the sea side 1234 " * 20]
    dropped = select([*cases.values(), GOOD, *borderline], filters="gopher")
    assert dropped == {index: f"gopher_{rule}" for index, rule in enumerate(cases)}


def test_each_starcoder_rule_is_its_own_reason(select):
    rows = ["x\n" * 50 + "é" * 1001, "x" * 101, "x = [[], {}, ()]\n", "x\n" * 50 + "é" * 1000, "é" * 100, *code(5)]
    assert select(rows, filters=["starcoder"]) == {
        0: "starcoder_long_line",
        1: "starcoder_long_mean_line",
        2: "starcoder_few_alphanumerics",
    }


def test_starcoder_counts_lines_and_letters_as_python_does():
    rng = random.Random(0)
    pieces = ["a" * 70, "語" * 40, "7" * 950, "-" * 200, " ", "\n", "\r\n", "\r", "\x0c", "\u2028"]
    texts = ["".join(rng.choices(pieces, k=rng.randint(1, 20))) for _ in range(1000)]
    lengths = [list(map(len, text.splitlines())) for text in texts]
    broken = {
        "long_line": [max(own) > 1000 for own in lengths],
        "long_mean_line": [sum(own) / len(own) > 100 for own in lengths],
        "few_alphanumerics": [sum(map(str.isalnum, text)) / len(text) < 0.25 for text in texts],
    }
    firsts = [next((rule for rule in broken if broken[rule][index]), None) for index in range(len(texts))]
    assert [getattr(verdict, "reason", None) for verdict in starcoder(pa.array(texts))] == firsts


def test_where_reads_text_and_meta_and_takes_null_for_false(select):
    rows = [{"text": "long enough", "stars": 9}, {"text": "long enough", "stars": 1}, {"text": "x", "stars": 9}, "none"]
    where = "length(TEXT) > 3 AND (meta->>'stars')::INT > 5  -- popular"
    assert select(rows, where=where) == {1: "where", 2: "where", 3: "where"}


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ("lenght(text) > 3", "lenght"),
        ("stars > 3", "meta->>'stars'"),
        ("meta.stars > 3", "meta->>'stars'"),
        ("length(text) >", "syntax error"),
        ("length(text)", "true or false"),
        ("text::INT > 3", "Could not convert"),
        ("true; DROP TABLE documents", "cannot run"),
        ("row_number() OVER () < 5", "window"),
        ("id IN (SELECT * FROM 'list.csv')", "list.csv"),
    ],
)
def test_a_bad_where_gives_one_message(small, where, cause):
    reason = small.configure(selection={"where": where}).try_build("selection")["selection[code]"].state.reason
    assert reason.startswith(f"selection.where: `{where}`")
    assert cause in reason
    assert len(reason.splitlines()) <= 2


def test_with_nothing_set_selection_does_no_work(small):
    assert "selection[code]" not in work_done(small.build("selection"))


def test_a_source_overrides_the_project_key_by_key(workspace):
    workspace.write("data/a.jsonl", ["x", "twice", "twice"])
    overrides = {"both": {}, "copies": {"dedup": "none"}, "short": {"where": None}}
    sources = {name: {"path": "data", "selection": selection} for name, selection in overrides.items()}
    workspace.configure(sources=sources, selection={"where": "bytes > 1", "dedup": "exact"}).build("selection")
    assert workspace.column("SELECT partition || ' ' || reason FROM dropped ORDER BY 1") == [
        "both duplicate",
        "both where",
        "copies where",
        "short duplicate",
    ]


def test_dropped_documents_are_counted_stay_in_documents_and_reach_no_later_stage(small):
    small.write("code/b.jsonl", ["ZEBRA " * 500, "ZEBRA", "{}"])
    small.configure(selection={"where": "text <> 'ZEBRA'", "filters": "starcoder"}).build("shards", "byte_shards")
    states = small.states()
    manifest = states["selection[code]"].manifest
    reasons = {row["reason"]: [row["id"]] for row in small.sql("FROM dropped WHERE partition = 'code'")}
    assert reasons.keys() == {"where", "starcoder_long_line", "starcoder_few_alphanumerics"}
    assert manifest.report["examples"] == reasons
    expected = {"documents": 60, "dropped": 3} | {f"dropped:{reason}": 1 for reason in reasons}
    assert expected.items() <= manifest.counts.items()
    for view, count in {"documents": 63, "kept": 60, "shards": 60, "byte_shards": 60}.items():
        assert small.column(f"SELECT count(*) FROM {view} WHERE partition = 'code'") == [count]
    tokenizer = small.store.objects.path(states["tokenizer/bpe"].manifest.parts[0].files["tokenizer"])
    assert "ZE" not in (tokenizer / "tokenizer.json").read_text()
