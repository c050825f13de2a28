import random

import pytest

from data_assets.errors import UserError
from tests.support.text import code, prose


def add(workspace, rows):
    for name in ("one", "two"):
        workspace.write(f"{name}/b.jsonl", rows)


def replace_text(workspace, rows):
    for name in ("one", "two"):
        workspace.write(f"{name}/a.jsonl", rows)


def noise(count):
    rng = random.Random(0)
    return ["".join(chr(rng.randrange(0x4E00, 0x9000)) for _ in range(100)) for _ in range(count)]


def warnings(workspace):
    return workspace.column("SELECT DISTINCT name FROM checks WHERE NOT passed")


def test_clean_data_passes_every_check(clean):
    assert warnings(clean) == []


def test_many_rejects_block(built, failure):
    add(built, b"not json\n" * 5)
    assert failure("chunks", "few_rejects").blocking


def test_a_warning_stops_nothing_and_a_threshold_or_a_filter_clears_it(built, failure):
    add(built, ["", " \n", "\u3000"] * 10)
    verdict = failure("selection", "few_empty")
    assert (verdict.blocking, verdict.detail) == (False, "30 found in 150 documents (20.00%; the limit is 10.00%)")
    built.build("byte_shards")
    built.configure(checks={"max_empty_rate": 0.2}).build("selection")
    assert "few_empty" not in warnings(built)
    built.configure(checks={}, selection={"where": "bytes > 3"}).build("selection")
    assert warnings(built) == []


def test_binary_and_misdecoded_text_is_told_from_other_languages(built, failure):
    misread = [
        text.encode().decode(codec) for text, codec in [("café", "latin-1"), ("it’s", "cp1252"), ("да", "latin-1")]
    ]
    sound = ["São Paulo, NÃO, AÑO, Ðað, âme", "\x1b[1mbold\x1b[0m\x0c\r\n\t", "中文 Привет 🙂\u00a0\u0085"]
    sound.append("a long page may speak of \ufffd" + " and more" * 300)
    add(built, ["PK\x03\x04\x00", "caf\ufffd", *misread, *sound])
    verdict = failure("selection", "few_garbled")
    assert verdict.detail.startswith("5 found")
    assert [row.split(" | ")[1] for row in verdict.examples] == ["binary", *["mis-decoded"] * 4]


def test_duplicates(built, failure):
    add(built, ["again"] * 30)
    assert failure("selection", "few_duplicates").detail.startswith("29 found")


def test_leakage(built, failure):
    add(built, [code(1, seed="one")[0], code(1, seed="two")[0], "only held out"])
    splits = {"train": "a.jsonl", "test": "b.jsonl"}
    built.configure(sources={name: {"path": name, "splits": splits} for name in ("one", "two")})
    built.write("two/b.jsonl", ["held out here"])
    detail = "2 found in 3 held-out documents of one; the copies are in the train split of one, two"
    assert failure("selection", "no_leakage").detail == detail
    built.write("two/a.jsonl", ["nothing shared"])
    assert failure("selection", "no_leakage").detail == "1 found in 3 held-out documents"


def test_dropping_most_documents(built, failure):
    built.configure(selection={"where": "meta->>'misspelt' = 'yes' OR source_row < 13"})
    assert failure("selection", "few_dropped").detail.startswith("90.00% of all documents are dropped")


@pytest.mark.parametrize("rows", [prose(10), prose(400)])
def test_sudden_drift_warns_until_the_data_changes_again(built, failure, rows):
    replace_text(built, rows)
    verdict = failure("chunks", "steady_size")
    manifest = built.states()["chunks[one]"].manifest

    built.store.objects.path(manifest.files[0]).unlink()
    assert built.build("chunks")["chunks[one]"].state.manifest.id == manifest.id
    built.configure(checks={"max_reject_rate": 0.5})
    assert failure("chunks", "steady_size") == verdict

    add(built, ["a little more"])
    built.build("chunks")
    assert warnings(built) == []


def test_a_steady_size_leaves_no_trace_of_history_in_the_manifest(built):
    add(built, prose(3))
    after_update = built.build("chunks")["chunks[one]"].state.manifest.id
    assert built.configure(store="fresh").build("chunks")["chunks[one]"].state.manifest.id == after_update


def test_text_unlike_the_fitting_sample_compresses_badly_and_misses_the_patch_size(built, failure):
    replace_text(built, noise(20))
    assert "bytes a token" in failure("shards/bpe", "compresses_well").detail
    assert "bytes a patch" in failure("patches", "patch_size_on_target").detail


def test_a_lossy_tokenizer_warns(built, failure):
    built.configure(tokenizers={"words": {"pretrained": "./words"}})
    assert not failure("shards/words", "round_trip").blocking
    failure("shards/words", "few_unknown_tokens")
    replace_text(built, ["a." * 50])
    assert failure("shards/words", "compresses_well").detail == "1.00 bytes a token; at least 1.80 are expected"


def test_truncation(built, failure):
    built.configure(tokenizers={"bpe": {"vocab_size": 500, "max_length": 50}, "other": {"vocab_size": 450}})
    failure("shards/bpe", "few_truncated")


def test_code_that_cannot_be_labelled(built, failure, monkeypatch):
    monkeypatch.setattr("data_assets.tokenization.structure.grammar.MAX_PARSED_BYTES", 1000)
    add(built, ["\n".join(code(9))])
    failure("structure/bpe", "all_parsed")


def test_a_target_size_that_no_threshold_gives(built, failure):
    built.configure(patches={"target_size": 5000})
    failure("patcher", "target_reachable")


def test_a_warning_can_be_made_to_block_or_be_skipped(built, failure):
    add(built, [""] * 30)
    built.configure(checks={"block": "few_empty"})
    assert failure("selection", "few_empty").blocking
    built.configure(checks={"skip": ["few_empty"]}).build("selection")
    assert "few_empty" not in built.column("SELECT name FROM checks")
    for name, message in [("few_emty", "did you mean 'few_empty'"), ("rows_add_up", "always blocks")]:
        with pytest.raises(UserError, match=message):
            built.configure(checks={"skip": name}).build()


def test_a_source_that_is_all_held_out_by_its_names(workspace):
    workspace.write("a/test.jsonl", prose(3))
    workspace.configure(sources={"a": {"path": "a"}}).build("selection")
    assert workspace.sql("SELECT name, examples FROM checks WHERE NOT passed") == [
        {"name": "has_training_text", "examples": ["test | 3 documents"]}
    ]
