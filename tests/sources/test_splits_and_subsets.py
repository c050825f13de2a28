import pytest
from xxhash import xxh3_128_digest

from data_assets.sources import chunking
from tests.support.formats import encoded, zipped
from tests.support.text import jsonl, prose
from tests.support.workspace import work_done


def with_files(corpus, *names, folder="data"):
    for name in names:
        corpus.write(f"{folder}/{name}", name if name.endswith((".txt", ".py")) else [name])
    return corpus


@pytest.mark.parametrize(
    "splits",
    [
        {"train/00.jsonl": "train", "val.jsonl": "validation", "Test_01.jsonl": "test"},
        {"contest.jsonl": "train", "devices.jsonl": "train", "trains/a.jsonl": "train"},
        {"wiki.train.txt": "train", "wiki.valid.txt": "validation"},
        {"a test of will.txt": "train", "spring.txt": "train"},
    ],
)
def test_usual_names_are_recognised_inside_the_source_only(corpus, splits):
    assert dict(with_files(corpus, *splits, folder="test/val").source(path="test/val").rows("text", "split")) == splits


def test_globs_give_any_splits(corpus):
    globs = {"train": "train/*", "validation_pile": "val/*pile*", "test_domain": ["test/*domain*", "extra.jsonl"]}
    splits = {"train/a/b.jsonl": "train", "val/a_pile.jsonl": "validation_pile", "extra.jsonl": "test_domain"}
    assert dict(with_files(corpus, *splits).source(splits=globs).rows("text", "split")) == splits


@pytest.mark.parametrize(
    ("names", "keys", "message"),
    [
        (["train.jsonl", "test.jsonl", "more.jsonl"], {}, "more.jsonl matches no split"),
        (["train/test.jsonl"], {}, "train/test.jsonl matches more than one split: test, train"),
        (["a.jsonl", "b.jsonl"], {"splits": {"train": "a*"}}, "b.jsonl matches no split"),
        (["a.jsonl"], {"splits": {"x": "a*", "y": "*.jsonl"}}, "a.jsonl matches more than one split: x, y"),
        (["train.jsonl"], {"splits": ["trian"]}, "no split 'trian'; did you mean 'train'"),
    ],
)
def test_a_file_in_no_split_or_two_is_named(corpus, names, keys, message):
    assert message in with_files(corpus, *names).failure(**keys)


def test_a_list_of_splits_takes_only_those(corpus):
    assert with_files(corpus, "train.jsonl", "test.jsonl").source(splits=["test"]).rows("text") == ["test.jsonl"]


def test_an_archives_members_have_splits_of_their_own(corpus):
    corpus.write("data/all.zip", zipped({"set/train.jsonl": jsonl(prose(40)), "set/dev.jsonl": jsonl(["held"])}))
    corpus.configure(validation_fraction=0.5)
    for keys in ({}, {"splits": {"train": "set/train*", "validation": "all.zip/set/dev*"}}):
        assert [text for text, split in corpus.source(**keys).rows("text", "split") if split != "train"] == ["held"]
    corpus.write("data/all.zip", zipped({"test.jsonl": jsonl(["a"]), "more.jsonl": jsonl(["b"])}))
    assert "all.zip/more.jsonl matches no split" in corpus.failure()


def test_validation_is_drawn_by_the_texts_hash_where_a_source_has_no_splits(corpus):
    texts = prose(2000)
    corpus.write("plain/train.jsonl", texts + texts[:100])
    with_files(corpus, "test.jsonl", folder="own").write("own/train.jsonl", texts)
    corpus.configure(sources={name: {"path": name} for name in ("plain", "own")}).build("chunks")
    assert work_done(corpus.configure(validation_fraction=0.1).build("chunks")) == {"chunks[plain]": 1}
    expected = {text for text in texts if int.from_bytes(xxh3_128_digest(text.encode())[8:], "little") < 2**64 / 10}
    assert 150 < len(expected) < 250
    for partition, split, text in corpus.rows("partition", "split", "text"):
        assert (split == "validation") == (partition == "plain" and text in expected)


@pytest.mark.parametrize(("skip", "limit"), [(0, 5), (10, 10), (13, 12), (25, None), (28, 50), (40, 3)])
def test_skip_and_limit_count_the_rows_of_each_split_in_order(corpus, skip, limit):
    texts = [str(number) for number in range(30)]
    for index, name in enumerate(["a.jsonl.gz", "b.parquet", "c.csv"]):
        corpus.write(f"data/train/{name}", encoded(name, texts[10 * index : 10 * index + 10]))
    corpus.write("data/test.jsonl", texts)
    rows = corpus.source(skip=skip, limit=limit).rows("split", "text")
    assert rows == [(split, text) for split in ("test", "train") for text in texts[skip:][:limit]]


def test_a_sample_is_seeded_nested_and_then_limited(corpus):
    for index in range(2):
        corpus.write(f"data/{index}.jsonl", [f"{index} {number}" for number in range(2000)])
    tenth = corpus.source(sample_rate=0.1).rows("id", "text")
    assert 330 < len(tenth) < 470
    assert set(tenth) < set(corpus.source(sample_rate=0.2).rows("id", "text"))
    assert len(set(tenth) & set(corpus.source(sample_rate=0.1, seed=1).rows("id", "text"))) < 80
    assert corpus.source(sample_rate=0.1, skip=5, limit=300).rows("id", "text") == tenth[5:305]


def test_whole_files_are_rows_too(corpus):
    with_files(corpus, *(f"{number:02}.py" for number in range(40)))
    half = corpus.source(files="*.py", sample_rate=0.5).rows("text")
    assert 10 < len(half) < 30
    assert corpus.source(files="*.py", sample_rate=0.5, skip=2, limit=3).rows("text") == half[2:5]


def test_chunks_keep_to_their_limits_in_documents_and_in_bytes(corpus, monkeypatch):
    monkeypatch.setattr(chunking, "CHUNK_BYTES", 200_000)
    texts = ["a"] * 20_001 + ["語" * 30_000] * 3 + ["b" * 300_000, "c"]
    corpus.write("data/a.jsonl", texts)
    assert corpus.source().rows("text") == texts
    assert [part.counts["documents"] for part in corpus.manifest("chunks[data]").parts] == [20_000, 3, 1, 1, 1]
