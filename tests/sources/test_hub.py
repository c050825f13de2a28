"""The real `datasets` and `huggingface_hub` clients, against a stand-in for the Hub."""

import time

import pytest

from data_assets.errors import TransientError
from data_assets.sources.discovery import pending_sources, refresh_remote
from tests.support.formats import encoded
from tests.support.hub import TOKEN, card
from tests.support.text import prose
from tests.support.workspace import work_done

NAME = "made/up"


def data(**texts):
    """`a_jsonl=[...]` is the file a.jsonl."""
    return {name.replace("_", "."): encoded(name.replace("_", "."), rows) for name, rows in texts.items()}


def test_a_commit_is_pinned_and_a_new_one_downloads_only_what_changed(corpus, hub):
    first = hub.publish(NAME, data(a_jsonl=["a"], b_jsonl=["b"]))
    assert corpus.source(hub=NAME).manifest("raw[data]").report["revision"] == first
    second = hub.publish(NAME, data(a_jsonl=["a"], b_jsonl=["new"]))
    hub.requests.clear()
    assert corpus.states()["raw[data]"].condition == "fresh"
    assert not hub.requests
    assert refresh_remote(corpus.project) == {}
    assert corpus.states()["raw[data]"].reason == f"new revision: {second[:12]}"
    assert corpus.source(hub=NAME).rows("text") == ["a", "new"]
    assert corpus.source(hub=NAME, revision=first).rows("text") == ["a", "b"]
    assert hub.downloaded() == ["a.jsonl", "b.jsonl", "b.jsonl"]
    hub.requests.clear()
    assert not work_done(corpus.build("chunks"))
    assert not hub.requests


def test_a_build_whose_downloads_are_complete_works_offline(corpus, hub, pauses):
    hub.publish(NAME, data(a_parquet=["a"]))
    corpus.configure(sources={"data": {"hub": NAME}}).build("raw")
    hub.shutdown()
    hub.server_close()
    assert "Connection refused" in refresh_remote(corpus.project)["data"]
    corpus.build("chunks")
    assert (corpus.rows("text"), pauses) == (["a"], [])


def test_the_cards_splits_are_kept_and_can_be_chosen(corpus, hub):
    readme = card({"default": {"train": "a*", "validation_pile": "b*"}})
    hub.publish(NAME, data(a_jsonl=["a"], b_jsonl=["b"], c_jsonl=["c"]) | {"README.md": readme})
    assert corpus.source(hub=NAME, splits=["validation_pile"]).rows("split", "text") == [("validation_pile", "b")]
    assert hub.downloaded() == ["b.jsonl"]
    assert corpus.source(hub=NAME).rows("split", "text") == [("train", "a"), ("validation_pile", "b")]


@pytest.mark.parametrize(("kind", "downloaded"), [("parquet", "23"), ("jsonl.gz", "0123")])
def test_skip_and_limit_download_no_more_than_they_need(corpus, hub, kind, downloaded):
    texts = [str(number) for number in range(60)]
    hub.publish(NAME, {f"{n}.{kind}": encoded(f"a.{kind}", texts[10 * n : 10 * n + 10]) for n in range(6)})
    assert corpus.source(hub=NAME, skip=25, limit=10).rows("text") == texts[25:35]
    assert hub.downloaded() == [f"{n}.{kind}" for n in downloaded]
    sample = corpus.source(hub=NAME, sample_rate=0.4).rows("text")
    assert corpus.source(hub=NAME, sample_rate=0.4, skip=9, limit=8).rows("text") == sample[9:17]


def test_rate_limits_are_waited_out_and_faults_tried_again(corpus, hub, pauses):
    texts = prose(300)
    files = data(a_parquet=texts)
    hub.publish(NAME, files)
    hub.faults += [("/api/", 429), ("/tree/", 503), *(("/cdn/", each) for each in (429, 500, "flip", "cut"))]
    assert corpus.source(hub=NAME).rows("text") == texts
    assert not hub.faults
    assert pauses.count(8) == 2
    assert [start for _, start, _ in hub.transfers] == [0, 0, len(files["a.parquet"]) // 2]


def test_retries_are_bounded_and_the_next_build_resumes(corpus, hub, pauses, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    files = data(a_parquet=prose(300))
    hub.publish(NAME, files, gated=True)
    hub.faults += [("/cdn/", "cut"), *[("/cdn/", 503)] * 5]
    state = corpus.configure(sources={"data": {"hub": NAME}}).try_build("raw")["raw[data]"].state
    assert isinstance(state.error, TransientError)
    assert state.reason == "a.parquet of made/up: the server answered 503 Service Unavailable. Try again later."
    assert pauses == [1, 2, 4, 8]
    assert len(corpus.source(hub=NAME).rows("id")) == 300
    assert hub.transfers[-1][1] == len(files["a.parquet"]) // 2
    corpus.assert_store_lacks(TOKEN, "signed-secret")


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_a_file_with_the_wrong_hash_is_never_kept(corpus, hub, pauses, name):
    hub.publish(NAME, {name: encoded(name, ["a"])})
    hub.faults += [(name if name == "a.jsonl" else "/cdn/", "flip")] * 5
    assert "does not have the hash" in corpus.failure(hub=NAME)
    assert not list(corpus.store.root.rglob("*.download"))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"hub": "made/gated"}, "is gated. Accept its terms at"),
        ({"hub": "made/absent"}, "the Hub has no dataset made/absent. Check the name"),
        ({"hub": "made/script"}, "is made by a loading script"),
        ({"revision": "v9"}, "has no revision 'v9'"),
        ({}, "['en', 'de']"),
        ({"config": "fr"}, "'fr' not found. Available: ['en', 'de']"),
        ({"data_dir": "fr"}, "has no data files in fr/"),
        ({"config": "en", "splits": ["test"]}, "has no split 'test'; choose from train"),
        ({"hub": "made/plain", "config": "python"}, "use `data_dir`"),
    ],
)
def test_a_dataset_that_cannot_be_read_says_what_to_do(corpus, hub, keys, message):
    hub.publish("made/gated", data(a_jsonl=["a"]), gated=True)
    hub.publish("made/plain", data(a_jsonl=["a"]))
    hub.publish("made/script", {"script.py": b"raise SystemExit"})
    readme = card({"en": {"train": "en*"}, "de": {"train": "de*"}})
    hub.publish(NAME, data(en_jsonl=["a"], de_jsonl=["b"]) | {"README.md": readme})
    assert message in corpus.failure(**{"hub": NAME} | keys)


@pytest.mark.parametrize("keys", [{"partition_by_folder": True}, {"partition_by_field": "set"}])
def test_a_remote_source_is_pending_until_it_answers_and_then_keeps_its_partitions(corpus, hub, pauses, keys):
    hub.publish(NAME, {f"{name}/x.jsonl": encoded("x.jsonl", [{"text": name, "set": name}]) for name in "ab"})
    hub.faults += [("/api/", 503)] * 10
    assert "503" in corpus.failure(hub=NAME, **keys)
    assert (pending_sources(corpus.project), corpus.project.partitions) == (["data"], ["data"])
    hub.faults.clear()
    expected = [("data-a", "a"), ("data-b", "b")]
    assert corpus.source(hub=NAME, **keys).rows("partition", "text") == expected
    assert "no revision" in corpus.failure(hub=NAME, revision="v9", **keys)
    assert corpus.rows("partition", "text") == expected


def test_files_that_datasets_passes_over_are_counted_and_named(corpus, hub):
    files = {f"data/{name}": content for name, content in data(train_jsonl=["a"], more_jsonl=["b"]).items()}
    hub.publish(NAME, files | data(extra_jsonl=["c"]) | {"README.md": b"Made up."})
    raw = corpus.source(hub=NAME).manifest("raw[data]")
    assert corpus.rows("text") == ["a"]
    assert raw.counts["left_out"] == 2
    assert raw.report["left_out"] == {"not read by datasets": ["data/more.jsonl", "extra.jsonl"]}


def test_a_partial_copy_is_taken_only_by_name(corpus, hub):
    hub.publish(NAME, {"en/partial-train/0000.parquet": encoded("a.parquet", ["a"])})
    assert "only the first 5 GB" in corpus.failure(hub=NAME, data_dir="en")
    for keys in ({"data_dir": "en/partial-train"}, {"splits": {"train": "**/partial-train"}}):
        assert corpus.source(hub=NAME, **keys).rows("split", "text") == [("train", "a")]


def test_text_files_have_the_rows_that_datasets_gives(corpus, hub):
    hub.publish(NAME, files := {"train.txt": b"one\ntwo\n", "test.txt": b"three\n"})
    assert corpus.source(hub=NAME).rows("split", "text") == [("test", "three"), ("train", "one"), ("train", "two")]
    assert corpus.source(hub=NAME, skip=1).rows("text") == ["two"]
    assert corpus.source(hub=NAME, per_line=False).rows("text") == ["three\n", "one\ntwo\n"]
    header = b"---\nconfigs:\n- config_name: default\n  data_files: train.txt\n  sample_by: document\n---\n"
    hub.publish(NAME, files | {"README.md": header})
    assert corpus.source(hub=NAME).rows("text") == ["one\ntwo\n"]


@pytest.mark.parametrize("data_dir", ["./de", "/de//./"])
def test_a_data_dir_may_be_spelt_as_any_path(corpus, hub, data_dir):
    hub.publish(NAME, {f"{name}/a.jsonl": encoded("a.jsonl", [name]) for name in ("de", "en")})
    assert corpus.source(hub=NAME, data_dir=data_dir).rows("source_file", "text") == [("a.jsonl", "de")]


@pytest.mark.parametrize("step", ["/auth-check", "/tree/"])
def test_a_listing_that_gets_no_answer_times_out(corpus, hub, pauses, monkeypatch, step):
    monkeypatch.setattr("data_assets.sources.remote.hub.TIMEOUT_SECONDS", 1)
    hub.publish(NAME, data(a_jsonl=["a"]))
    hub.faults.append((step, "stall"))
    started = time.monotonic()
    assert corpus.source(hub=NAME, splits={"train": "**"}).rows("text") == ["a"]
    assert not hub.faults
    assert time.monotonic() - started < 15


def test_a_gzip_encoded_download_is_decoded(corpus, hub):
    hub.publish(NAME, data(a_jsonl=["a"]) | {"b.jsonl.gz": encoded("b.jsonl.gz", ["b"])})
    hub.encoding = "applied"
    assert corpus.source(hub=NAME, splits={"train": "**"}).rows("text") == ["a", "b"]


def test_only_a_card_can_hold_out_a_whole_dataset_by_a_chance_word(corpus, hub):
    hub.publish(NAME, files := {"dev.to.jsonl": encoded("a.jsonl", ["a"])})
    assert "leaves no training text" in corpus.failure(hub=NAME)
    hub.publish(NAME, files | {"README.md": card({"default": {"validation": "dev*"}})})
    assert corpus.source(hub=NAME).rows("split") == ["validation"]
