"""`dedup_scope: all`."""

import base64

import pytest

from data_assets.errors import UserError
from data_assets.store.maintenance import collect_garbage
from data_assets.store.refs import Node
from tests.curation.test_duplicates import essay
from tests.support.workspace import work_done

ALL = {"dedup": "near", "dedup_scope": "all"}
X, Y, Z = essay("x"), essay("y"), essay("z")


def sources(*names):
    return {name: {"path": name} for name in names}


def served(workspace):
    """The partitions that serve each of the three texts, or a near copy of it."""
    rows = workspace.sql("SELECT partition, text FROM kept ORDER BY partition")
    return ["".join(row["partition"] for row in rows if row["text"].startswith(text)) for text in (X, Y, Z)]


def failed(outcomes):
    return sorted(name for name, outcome in outcomes.items() if outcome.state.condition == "failed")


@pytest.fixture
def corpus(workspace):
    workspace.write("a/0.jsonl", [essay("a"), X])
    workspace.write("b/0.jsonl", [essay("b"), X, Y])
    workspace.write("c/0.jsonl", [essay("c"), f"{Y}more"])
    return workspace.configure(sources=sources(*"abc"), selection=ALL, tokenizers={}, patches=False)


def test_the_survivor_is_held_out_then_preferred_then_first(corpus):
    corpus.build()
    assert served(corpus) == ["a", "b", ""]
    corpus.configure(selection=ALL | {"prefer": ["c", "b*"]}).build()
    assert served(corpus) == ["b", "c", ""]
    corpus.write("d/train.jsonl", [X])
    corpus.write("d/test.jsonl", [Y])
    corpus.configure(sources=sources(*"abcd")).build()
    assert served(corpus) == ["b", "d", ""]


def test_the_overlap_is_a_view_a_table_and_a_picture(corpus):
    manifest = corpus.build()["duplicates"].state.manifest
    expected = [("b", "a", 1, 0), ("c", "b", 0, 1)]
    assert [tuple(row.values()) for row in corpus.sql("FROM overlap")] == expected
    asset = corpus.project.assets["duplicates"]
    assert [tuple(row.values()) for row in asset.details(manifest)["overlap"]] == expected
    picture = base64.b64decode(dict(asset.plots(manifest))["overlap"].markdown.partition("base64,")[2][:-1]).decode()
    assert picture.count('"middle">1<') == 2


@pytest.mark.slow
def test_a_new_source_signs_only_itself_and_only_changed_chunks_are_encoded_again(corpus):
    corpus.configure(tokenizers={"bpe": {"vocab_size": 300}}, selection=ALL | {"prefer": "c"}).build()
    collect_garbage(corpus.store, 0)
    corpus.write("a0/0.jsonl", [essay("b")])
    outcomes = corpus.configure(sources=sources("a0", *"abc")).build()
    assert outcomes["duplicates"].cost.bytes_run == len(essay("b"))
    assert {name for name in work_done(outcomes) if "shards" in name} == {"shards/bpe[a0]", "shards/bpe[b]"}


def test_a_copy_comes_back_and_its_survivor_is_served_until_then(corpus):
    corpus.build()
    corpus.configure(sources=sources(*"bc")).build(partitions=["c"])
    assert served(corpus) == ["a", "b", ""]
    corpus.build()
    assert served(corpus) == ["b", "b", ""]


@pytest.mark.slow
def test_one_partition_at_a_time_gives_what_a_whole_build_gives(corpus):
    whole = {name: outcome.state.manifest.id for name, outcome in corpus.build().items()}
    corpus.configure(store="other")
    for key in "cab":
        corpus.build(partitions=[key])
    assert {name: state.manifest.id for name, state in corpus.states().items()} == whole


def test_what_a_partition_filters_out_displaces_no_copy_and_a_source_may_stay_out(corpus):
    own = {
        "a": {"path": "a", "selection": {"where": "source_row = 1"}},
        "c": {"path": "c", "selection": {"dedup": "none"}},
    }
    corpus.configure(sources=sources("b") | own).build()
    assert served(corpus) == ["b", "bc", ""]


def test_rewritten_texts_are_compared(corpus):
    corpus.write("steps.py", "def cut(text):\n    return text.removesuffix('more')\n")
    corpus.configure(steps={"cut": {"map": "steps.py:cut"}}, selection=ALL | {"dedup": "exact"}).build()
    assert served(corpus) == ["a", "b", ""]


def test_a_partition_that_was_never_built_holds_back_nothing(corpus):
    corpus.write("a/1.jsonl", b"broken\n")
    assert failed(corpus.try_build()) == ["chunks[a]"]
    assert served(corpus) == ["b", "b", ""]
    corpus.write("a/1.jsonl", [Z])
    corpus.build()
    assert served(corpus) == ["a", "b", "a"]


def test_what_a_failing_partition_serves_survives_until_it_is_mended(corpus):
    corpus.build()
    corpus.write("b/1.jsonl", b"broken\n")
    corpus.write("a/1.jsonl", [Y, Z])
    for _ in range(2):
        assert failed(corpus.try_build()) == ["chunks[b]"]
        assert served(corpus) == ["a", "b", "a"]
    assert corpus.states()["selection[a]"].condition == "fresh"
    (corpus.root / "b/1.jsonl").unlink()
    corpus.build()
    assert served(corpus) == ["a", "a", "a"]


@pytest.mark.parametrize("cause", ["chunks", "selection"])
@pytest.mark.parametrize("removed", ["document", "source"])
@pytest.mark.slow
def test_a_survivor_stays_while_its_copy_cannot_come_back(corpus, cause, removed):
    corpus.configure(checks={"custom": {"mine": {"sql": "SELECT id FROM kept WHERE text = 'bad'"}}}).build()
    corpus.write("b/1.jsonl", b"broken\n" if cause == "chunks" else ["bad"])
    corpus.write("c/1.jsonl", [Z])
    if removed == "source":
        corpus.configure(sources=sources(*"bc"))
    else:
        corpus.write("a/0.jsonl", [essay("a")])
    assert failed(corpus.try_build()) == sorted([f"{cause}[b]", *["selection[a]"] * (removed == "document")])
    assert served(corpus) == ["a", "b", "c"]
    (corpus.root / "b/1.jsonl").unlink()
    corpus.build()
    assert served(corpus) == ["b", "b", "c"]


def test_a_new_survivor_waits_while_its_copy_cannot_be_dropped(corpus):
    corpus.configure(checks={"custom": {"mine": {"sql": "SELECT id FROM kept WHERE text = 'bad'"}}}).build()
    corpus.write("b/1.jsonl", ["bad"])
    corpus.write("a/1.jsonl", [Y])
    assert "shares texts with b" in corpus.try_build()["selection[a]"].state.reason
    assert served(corpus) == ["a", "b", ""]


def test_a_removed_source_that_stays_in_service_holds_back_its_other_copies(corpus):
    corpus.write("c/1.jsonl", [X])
    corpus.build()
    corpus.write("b/1.jsonl", b"broken\n")
    corpus.configure(sources=sources(*"bc"), selection=ALL | {"prefer": "c"}).try_build()
    assert served(corpus) == ["a", "b", ""]
    assert corpus.store.current(Node("selection", "a"))


@pytest.mark.parametrize(
    ("selection", "own", "message"),
    [
        ({"dedup_scope": "all"}, None, "applies only with `dedup: exact`"),
        ({"dedup": "near", "prefer": "a"}, None, "prefer applies only"),
        (ALL, {"dedup": "exact"}, "dedup differs between the sources a and b"),
    ],
)
def test_settings_that_would_be_ignored_are_refused(corpus, selection, own, message):
    with pytest.raises(UserError, match=message):
        corpus.configure(selection=selection, sources=sources("a") | {"b": {"path": "b", "selection": own}}).build()


def test_a_misspelt_preference_is_refused(corpus):
    outcomes = corpus.configure(selection=ALL | {"prefer": "wiki"}).try_build()
    assert "no partition matches 'wiki'" in outcomes["duplicates"].state.reason


@pytest.mark.slow
def test_a_partition_that_is_all_copies_goes_through_the_whole_graph(corpus):
    corpus.write("c/0.jsonl", [X])
    corpus.config.pop("patches")
    corpus.configure(tokenizers={"bpe": {"vocab_size": 300}}).build()
    assert corpus.column("SELECT DISTINCT partition FROM shards JOIN patches USING (partition, id) ORDER BY 1") == [
        *"ab"
    ]
    assert next(iter(corpus.open().token_batches(seq_len=16, batch_size=2)))["inputs"].shape == (2, 16)


@pytest.mark.parametrize("behind", ["a", "b"])
def test_readers_get_a_text_once_while_its_move_has_reached_only_some_shards(corpus, behind):
    def read():
        rows = corpus.open().dataset(text=True)
        return [partition for partition, text in zip(rows["partition"], rows["text"], strict=True) if text == X]

    corpus.configure(tokenizers={"bpe": {"vocab_size": 300}}).build()
    corpus.configure(selection=ALL | {"prefer": ["b"]}).build("selection")
    corpus.build(partitions=[key for key in "abc" if key != behind])  # As if its shards had failed.
    with pytest.warns(UserWarning):
        assert read() == ["a"]
    corpus.build()
    assert read() == ["b"]


@pytest.mark.parametrize("is_served", [False, True])
def test_a_condition_that_fails_in_one_partition_holds_back_no_other(corpus, is_served):
    corpus.configure(selection=ALL | {"where": "coalesce((meta->>'n')::INT, 1) > 0"})
    if is_served:
        corpus.build()
    corpus.write("a/1.jsonl", [{"text": Z, "n": "many"}])
    corpus.write("c/1.jsonl", [X, Z])
    outcomes = corpus.try_build()
    assert failed(outcomes) == ["selection[a]"]
    assert "cannot run" in outcomes["selection[a]"].state.reason
    assert served(corpus) == ["a" if is_served else "b", "b", "c"]
    corpus.write("a/1.jsonl", [{"text": Z, "n": 2}])
    corpus.build()
    assert served(corpus) == ["a", "b", "a"]
