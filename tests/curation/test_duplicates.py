import random

import pytest

from data_assets.curation import clusters
from data_assets.store.maintenance import collect_garbage
from tests.curation.oracles import components, similarities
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
def test_near_duplicates_agree_with_brute_force(workspace, select, monkeypatch, vocabulary, threshold):
    monkeypatch.setattr(clusters, "_BATCH_ROWS", 37)
    texts = families(vocabulary)
    dropped = select(texts, dedup="near", jaccard_threshold=threshold)
    survivor = {row - 1: winner - 1 for _, row, _, _, winner in pairs(workspace)}
    assert survivor.keys() == dropped.keys()

    truth = similarities(texts)
    close = [pair for pair, similarity in truth.items() if similarity >= threshold + 0.1]
    assert len(close) > 30
    assert all(survivor.get(a, a) == survivor.get(b, b) for a, b in close)
    joined = components(len(texts), [pair for pair, similarity in truth.items() if similarity > threshold - 0.1])
    assert all(joined[loser] == joined[winner] and winner < loser for loser, winner in survivor.items())


def test_exact_drops_equal_texts_only(select):
    assert select([essay(1), essay(1) + "more", essay(1), "", ""], dedup="exact") == {2: "duplicate", 4: "duplicate"}


def test_texts_too_short_for_a_shingle_must_be_equal(select):
    assert select(["a + b", "a - b", "***", "---", "***"], dedup="near") == {4: "duplicate"}


def test_a_copy_of_a_near_duplicate_names_the_survivor_across_chunks(workspace, monkeypatch):
    monkeypatch.setattr("data_assets.sources.grouping.ALONE_BYTES", 0)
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


def test_a_crowd_of_like_documents_costs_a_few_comparisons_each(select, monkeypatch):
    compared = []
    monkeypatch.setattr(clusters, "similar", lambda *_: compared.append(1))  # Never alike: the worst case.
    monkeypatch.setattr(clusters, "_join_neighbours", clusters._join_neighbours.py_func)
    dropped = select([essay(1)] * 2000 + [f"{essay(1)}{number}" for number in range(200)], dedup="near")
    assert len(dropped) == 1999
    assert 200 < len(compared) < 16 * 8 * 201


def test_a_new_file_hashes_only_itself_and_only_changed_chunks_are_encoded_again(workspace, monkeypatch):
    monkeypatch.setattr("data_assets.sources.grouping.ALONE_BYTES", 0)
    for name in "bcd":
        workspace.write(f"data/{name}.jsonl", [*prose(20, seed=name), essay(name), essay(name)])
    tokenizers = {"bpe": {"vocab_size": 300}}
    workspace.configure(sources={"data": {"path": "data"}}, selection={"dedup": "near"}, tokenizers=tokenizers)
    workspace.build("shards")
    collect_garbage(workspace.store, 0)
    workspace.write("data/a.jsonl", [essay("c") + "more"])
    work = work_done(workspace.build("shards"))
    assert work["selection[data]"] == 3  # Its signatures, the partition's clusters, and what `c` now drops.
    assert work["shards/bpe[data]"] == 2
    assert work_done(workspace.configure(selection={"dedup": "near", "where": "true"}).build("shards")) == {
        "selection[data]": 4
    }
