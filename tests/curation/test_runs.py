import unicodedata

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data_assets.curation.runs import word_runs
from tests.curation.oracles import runs


def hashes(texts, length):
    return [int(value) for found in word_runs(texts, length) for value in found.hashes]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.text("aAbÉéЖж_1 \n.,—中文のก🙂", max_size=30), max_size=6), st.integers(1, 4))
def test_two_runs_hash_alike_exactly_when_their_words_are_alike(texts, length):
    expected = [run for text in texts for run in runs(text, length)]
    found = hashes(pa.array(["sliced off", *texts], pa.string())[1:], length)
    assert len(found) == len(expected)
    assert len(set(found)) == len(set(expected)) == len(set(zip(found, expected, strict=True)))


@pytest.mark.parametrize(("text", "words"), [("हिन्दी भाषा", 2), ("e\u0301te\u0301", 1), ("ที่นี่", 2), ("𠀀𠀁", 2)])
def test_a_mark_belongs_to_its_letter_and_rare_ideographs_are_words(text, words):
    assert len(hashes(pa.array([text]), 1)) == words


@pytest.mark.parametrize("form", ["NFD", "NFKC", "NFKD"])
def test_every_character_gives_the_same_words_in_every_normal_form(form):
    texts = [f"a{chr(code)}b" for code in [*range(0xAC40), *range(0xE000, 0x30000)]]
    changed = [(text, other) for text in texts if (other := unicodedata.normalize(form, text)) != text]
    assert len(changed) > 2000
    own, others = map(pa.array, zip(*changed, strict=True))
    assert hashes(own, 1) == hashes(others, 1)


def test_no_run_crosses_documents_or_is_lost_between_slices():
    texts = ["", "one two three " * 30_000, "", "four five", "six " * 200_000, ""]
    counts = [int(count) for found in word_runs(pa.array(texts), 3) for count in found.counts]
    assert counts == [len(runs(text, 3)) for text in texts]
