import random
import unicodedata

import pytest

from data_assets.curation import candidates, clusters, dedup
from data_assets.store.maintenance import collect_garbage
from tests.curation.oracles import similarities
from tests.support.text import prose
from tests.support.workspace import work_done

SPACED = [f"word{number} " for number in range(5000)]
CHINESE = [chr(0x4E00 + number) for number in range(5000)]
PAIRS = (
    "SELECT loser.source_file AS file, loser.source_row AS row, reason, winner.source_file, winner.source_row "
    "FROM dropped JOIN documents loser USING (id) JOIN kept winner ON winner.id = duplicate_of ORDER BY ALL"
)


def pairs(workspace):
    return [tuple(row.values()) for row in workspace.sql(PAIRS)]


def essay(seed, words=200):
    return "".join(random.Random(seed).choices(SPACED, k=words))


def families(vocabulary):
    """Texts of many lengths, each with copies that are edited more and more."""
    rng, texts = random.Random(0), []
    for _ in range(50):
        words = rng.choices(vocabulary, k=rng.choice([30, 150, 500, 2000]))
        for share in (0, 0.005, 0.02, 0.05, 0.1):
            texts.append("".join(rng.choice(vocabulary) if rng.random() < share else word for word in words))
    rng.shuffle(texts)
    return texts


@pytest.mark.parametrize(("vocabulary", "threshold"), [(SPACED, 0.8), (CHINESE, 0.8), (SPACED, 0.6)])
def test_near_duplicates_agree_with_brute_force(workspace, select, vocabulary, threshold):
    texts = families(vocabulary)
    dropped = select(texts, dedup="near", jaccard_threshold=threshold)
    survivor = {row - 1: winner - 1 for _, row, _, _, winner in pairs(workspace)}
    assert survivor.keys() == dropped.keys()

    truth = similarities(texts)
    close = [pair for pair, similarity in truth.items() if similarity >= threshold + 0.1]
    assert len(close) > 30
    assert all(a in survivor or b in survivor for a, b in close)
    assert all(truth[winner, loser] > threshold - 0.1 for loser, winner in survivor.items())


def test_exact_drops_equal_texts_only(select):
    assert select([essay(1), essay(1) + "more", essay(1), "", ""], dedup="exact") == {2: "duplicate", 4: "duplicate"}


def test_texts_too_short_for_a_shingle_must_be_equal(select):
    assert select(["a + b", "a - b", "***", "---", "***"], dedup="near") == {4: "duplicate"}


def test_a_copy_of_a_near_duplicate_names_the_survivor_across_chunks(workspace, monkeypatch):
    monkeypatch.setattr("data_assets.sources.file_groups.ALONE_BYTES", 0)
    workspace.write("data/a.jsonl", [essay(2), essay(1)])
    workspace.write("data/b.jsonl", [essay(1) + "more", essay(1)])
    workspace.write("data/c.jsonl", [essay(1) + "more"])
    workspace.configure(sources={"data": {"path": "data"}}, selection={"dedup": "near"}, tokenizers={})
    workspace.build("byte_shards")
    assert pairs(workspace) == [
        ("b.jsonl", 1, "near_duplicate", "a.jsonl", 2),
        ("b.jsonl", 2, "duplicate", "a.jsonl", 2),
        ("c.jsonl", 1, "near_duplicate", "a.jsonl", 2),
    ]
    assert workspace.column("SELECT count(*) FROM byte_shards") == [2]


@pytest.mark.parametrize("dedup", ["exact", "near"])
def test_a_document_that_a_filter_drops_displaces_no_copy(select, dedup):
    rows = [{"text": essay(1), "good": good} for good in (False, True, True)]
    assert select(rows, dedup=dedup, where="(meta->>'good')::BOOL") == {0: "where", 2: "duplicate"}


@pytest.mark.parametrize(("alike", "most"), [(True, 200), (False, 16 * 16 * 201)])
def test_a_crowd_of_like_documents_costs_a_few_comparisons_each(select, monkeypatch, alike, most):
    compared = []
    monkeypatch.setattr(clusters, "similar", lambda *_: compared.append(1) or alike)
    monkeypatch.setattr(clusters, "_survivors", clusters._survivors.py_func)
    dropped = select([essay(1)] * 2000 + [f"{essay(1)}{number}" for number in range(200)], dedup="near")
    assert len(dropped) == 1999 + 200 * alike
    assert 200 <= len(compared) <= min(most, 200 * 201 // 4)


def test_overlapping_windows_do_not_form_a_chain(workspace, select):
    texts = ["".join(SPACED[start : start + 400]) for start in range(0, 2000, 20)]
    assert len(select(texts, dedup="near")) <= 75
    truth = similarities(texts)
    assert all(truth[winner - 1, row - 1] >= 0.8 for _, row, _, _, winner in pairs(workspace))


@pytest.mark.parametrize("form", ["NFD", "NFKC", "NFKD"])
def test_texts_that_differ_only_in_normal_form_are_duplicates(select, form):
    texts = ["où est passé l'été ﬁni à Genève déjà", "café ①", "한국어 문장 하나 둘 셋 넷", "がぎぐげごぱ"]
    assert select([*texts, *(unicodedata.normalize(form, text) for text in texts)], dedup="near").keys() == {4, 5, 6, 7}


def test_how_the_work_is_cut_changes_nothing(workspace, monkeypatch):
    monkeypatch.setattr("data_assets.sources.file_groups.ALONE_BYTES", 0)
    texts = families(SPACED)
    for number in range(5):
        workspace.write(f"data/{number}.jsonl", texts[number::5])
    workspace.configure(sources={"data": {"path": "data"}}, selection={"dedup": "near"})
    whole, expected = work_done(workspace.build("selection")), pairs(workspace)
    for name, value in {"BLOCK_BYTES": 100_000, "RANGE_ENTRIES": 1500, "GROUP_DOCUMENTS": 50}.items():
        monkeypatch.setattr(dedup, name, value)
    monkeypatch.setattr(candidates, "PASS_ENTRIES", 200)
    monkeypatch.setattr(clusters, "_BATCH_ROWS", 7)
    cut = work_done(workspace.configure(store="other").build("selection"))
    assert cut["selection[data]"] >= whole["selection[data]"] + 8
    assert pairs(workspace) == expected


def test_a_new_file_hashes_only_itself_and_only_changed_chunks_are_encoded_again(workspace, monkeypatch):
    monkeypatch.setattr("data_assets.sources.file_groups.ALONE_BYTES", 0)
    for name in "bcd":
        workspace.write(f"data/{name}.jsonl", [*prose(20, seed=name), essay(name), essay(name)])
    tokenizers = {"bpe": {"vocab_size": 300}}
    workspace.configure(sources={"data": {"path": "data"}}, selection={"dedup": "near"}, tokenizers=tokenizers)
    workspace.build("shards")
    collect_garbage(workspace.store, 0)
    workspace.write("data/a.jsonl", [essay("c") + "more"])
    work = work_done(workspace.build("shards"))
    assert work["selection[data]"] == 8  # Its signatures, six units over all signatures, and what `c` now drops.
    assert work["shards/bpe[data]"] == 2
    assert work_done(workspace.configure(selection={"dedup": "near", "where": "true"}).build("shards")) == {
        "selection[data]": 4
    }
