from unittest import mock

import pytest
from xxhash import xxh3_128_digest

from data_assets.sources import chunking
from data_assets.sources.splits import Splitter
from tests.support.formats import encoded, tar, zipped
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


def in_splits(train="", validation="", test=""):
    names = {"train": train, "validation": validation, "test": test}
    return {name: split for split, listed in names.items() for name in filter(None, listed.split(","))}


WIKI = in_splits("wiki.train.txt", "wiki.valid.txt", "wiki.test.txt")
LAYOUTS = [
    (WIKI, None),
    (in_splits("imdb/train/pos/0_9.txt,imdb/train/a test of will.txt", test="imdb/test/neg/1_2.txt"), None),
    (in_splits("a_big_train_file.txt", test="a_big_test_file.txt"), None),
    (in_splits("a test of will.txt,training.txt,spring.txt"), None),
    (in_splits("the-last-test-match.txt,how-to-train-a-dog.txt,spring.txt"), None),
    (in_splits("train.txt,more.txt"), None),
    (in_splits(test="test-00000-of-00002.jsonl,test/0.jsonl"), None),
    ([*WIKI, "notes.txt"], "notes.txt matches no split"),
    (["corpus.txt", "corpus_test.txt"], "corpus.txt matches no split"),
    (["Test set/0.txt", "notes.txt"], "notes.txt matches no split"),
    (["a_big_train_file.txt", "a_big_test_file.txt", "notes.txt"], "notes.txt matches no split"),
    (["train.txt", "a_big_test_file.txt", "notes.txt"], "notes.txt matches no split"),
    (["train/0.jsonl", "train/test.jsonl"], "more than one split"),
    (["dev.to.jsonl"], "dev.to.jsonl is in validation, which leaves no training text. Give each split its globs"),
    (["a test of will.txt"], "leaves no training text"),
]


@pytest.mark.parametrize("packing", ["none", "zip", "tar", "all but one"])
@pytest.mark.parametrize(("layout", "message"), LAYOUTS)
def test_an_archive_gives_what_its_folder_does_and_doubt_gives_a_message(corpus, packing, layout, message):
    files = {name: name.encode() if name.endswith(".txt") else jsonl([name]) for name in layout}
    loose = list(files)[{"none": 0, "all but one": -1}.get(packing, len(files)) :]
    for name in loose:
        corpus.write(f"data/{name}", files.pop(name))
    if files:
        corpus.write(*(("data/a.tar", tar(files)) if packing == "tar" else ("data/a.zip", zipped(files))))
    if message:
        assert message in corpus.failure()
    else:
        assert dict(corpus.source().rows("text", "split")) == layout
        assert corpus.states()["chunks[data]"].condition == "fresh"


@pytest.mark.parametrize(("name", "keys"), [("train.zip", {}), ("a.zip", {"splits": {"train": "a*", "test": "test*"}})])
def test_an_archives_name_does_not_overrule_its_members(corpus, name, keys):
    corpus.write(f"data/{name}", zipped({"0.jsonl": jsonl(["a"]), "test.jsonl": jsonl(["b"])}))
    assert f"{name}/test.jsonl matches more than one split" in corpus.failure(**keys)


def test_a_remote_archive_has_its_members_splits(corpus, hub):
    hub.files = {"wiki.zip": zipped({name: name for name in WIKI})}
    path = f"{hub.url}/files/wiki.zip"
    assert dict(corpus.source(path=path).rows("text", "split")) == WIKI
    assert corpus.source(path=path, splits=["train"], limit=1).rows("text") == ["wiki.train.txt"]


@pytest.mark.parametrize(
    "layout",
    [
        in_splits("train/0.jsonl,news/0.jsonl", "dev/0.txt", "test/0.jsonl"),
        in_splits("wiki_en_train/0.jsonl,news/0.jsonl", test="wiki_en_test/0.jsonl"),
        in_splits("dev/train.jsonl,notes on testing/0.jsonl,news/0.jsonl", test="dev/test.jsonl"),
    ],
)
def test_a_partitions_folder_may_be_a_split(corpus, layout):
    assert dict(with_files(corpus, *layout).source(partition_by_folder=True).rows("text", "split")) == layout


def test_a_folder_that_may_be_a_split_or_a_domain_is_asked_about(corpus):
    with_files(corpus, "dev/0.jsonl", "news/0.jsonl")
    assert "the folder dev may be a held-out split" in corpus.failure(partition_by_folder=True)
    assert corpus.source(partition_by_folder=True, splits={"train": "**"}).rows("split") == ["train", "train"]


@pytest.mark.parametrize("packed", [False, True])
def test_a_test_split_neither_cancels_validation_nor_gives_to_it(corpus, packed):
    files = {"train.jsonl": jsonl(prose(200)), "test.jsonl": jsonl([str(number) for number in range(50)])}
    for name, content in ({"a.zip": zipped(files)} if packed else files).items():
        corpus.write(f"data/{name}", content)
    splits = corpus.configure(validation_fraction=0.2).source().rows("split")
    assert splits.count("test") == 50
    assert 20 < splits.count("validation") < 60


def test_validation_is_drawn_by_the_texts_hash_where_a_source_has_none(corpus):
    texts = prose(2000)
    corpus.write("plain/train.jsonl", texts + texts[:100])
    with_files(corpus, "dev.jsonl", folder="own").write("own/train.jsonl", texts)
    corpus.configure(sources={name: {"path": name} for name in ("plain", "own")}).build("chunks")
    assert work_done(corpus.configure(validation_fraction=0.1).build("chunks")) == {"chunks[plain]": 1}
    expected = {text for text in texts if int.from_bytes(xxh3_128_digest(text.encode())[8:], "little") < 2**64 / 10}
    assert 150 < len(expected) < 250
    for partition, split, text in corpus.rows("partition", "split", "text"):
        assert (split == "validation") == (text in expected if partition == "plain" else text == "dev.jsonl")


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


def test_a_build_that_put_files_in_other_splits_is_corrected(corpus):
    with mock.patch.object(Splitter, "of_files", lambda _, paths, members: ["train"] * len(paths)):
        with_files(corpus, *WIKI).source()
    assert corpus.states()["raw[data]"].reason == "in another split: wiki.test.txt and 1 more"
    assert dict(corpus.source().rows("text", "split")) == WIKI
