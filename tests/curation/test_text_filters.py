import inspect
import math
import random
import re
import time
from pathlib import Path

import pyarrow as pa
import pytest
import yaml

from data_assets.curation import segmentation
from data_assets.curation.builtin.c4 import c4
from data_assets.curation.builtin.fineweb import fineweb
from data_assets.curation.builtin.gopher import gopher
from data_assets.curation.builtin.gopher_repetition import gopher_repetition
from data_assets.curation.builtin.starcoder import starcoder
from data_assets.curation.drop import Drop
from tests.curation import filter_oracles as oracles

FILTERS = [gopher, gopher_repetition, fineweb, starcoder]
STEPS = [*FILTERS, c4]
PIECES = [
    *["the ", "of ", "with ", "harbour ", "Lantern", "a", "42", "naïve", "語", "🙂", "Mr", "a line of some length "],
    *[" ", " ", "\t", "\xa0", "\n", "\n", "\n\n", "\r\n", "\r", "\u2028", "\x85", "\n \n"],
    *[".", ". ", ".\n", "...", "…", "¦", "!", "? ", "。", "।", ",", "-", "•", "#", "=", "/", "(", ")", '"', "'"],
]
MARKUP = ["[1]", "[]", "[٣]", "[²]", "[edit]", "[citation needed]", "[", "]", "[edit", "[Edit]", "use ", "java"]
PHRASES = ["{", "Lorem IPSUM", "JavaScript", "java[2]script", "terms of use cookies", *oracles.POLICIES]
PAGE = """The keeper walked to the harbour before dawn and counted every lantern with care.
Three had gone out in the night, so she sent for oil from the village.

Nobody could remember a colder winter. Boats stayed at their moorings for weeks!
When spring came at last, fishermen mended nets along both quays and talked about prices.
Would herring return this year? Older hands thought that they might."""


def made_up(count, pieces=PIECES):
    """Each has a word, and is made of a few passages, so that lines and n-grams repeat."""
    rng = random.Random(0)

    def text():
        passages = ["".join(rng.choices(pieces, k=rng.randint(1, 12))) for _ in range(rng.randint(1, 8))]
        return "".join(rng.sample(chosen := ["word", *rng.choices(passages, k=rng.randint(0, 20))], len(chosen)))

    return [text() for _ in range(count)]


def defaults(function):
    return {key: each.default for key, each in list(inspect.signature(function).parameters.items())[1:]}


def test_tokens_are_the_oracles():
    texts = made_up(2000)
    ((_, text, offsets), *_) = segmentation.text_slices(pa.array(texts))
    found = segmentation.tokenize(text, offsets)
    expected = [oracles.tokens(text) for text in texts[: len(offsets) - 1]]
    flat = [token for own in expected for token in own]
    assert (found.offsets[1:] - found.offsets[:-1]).tolist() == list(map(len, expected))
    assert found.lengths.tolist() == list(map(len, flat))
    assert len(set(zip(flat, found.hashes, strict=True))) == len(set(flat)) == len(set(found.hashes))


@pytest.mark.parametrize("step", FILTERS)
def test_each_threshold_parts_the_texts_where_the_oracle_does(step):
    texts = made_up(600)
    measures = [getattr(oracles, step.__name__)(text) for text in texts]
    assert measures[0].keys() == defaults(step).keys() - {"short_line_length"}
    lax = {key: 0 if key.startswith("min") else math.inf for key in measures[0]}
    for key, (rule, _) in measures[0].items():
        values = [own[key][1] for own in measures]
        distinct = sorted(set(values))
        assert len(distinct) > 2
        for limit in distinct[:: len(distinct) // 12 + 1]:
            broken = [value < limit if key.startswith("min") else value > limit for value in values]
            assert step(pa.array(texts), **lax | {key: limit}) == [Drop(rule) if b else True for b in broken], key


@pytest.mark.parametrize("step", FILTERS)
def test_the_first_broken_rule_is_the_reason(step):
    texts, limits = [*made_up(600), PAGE], defaults(step)

    def verdict(text):
        for key, (rule, value) in getattr(oracles, step.__name__)(text).items():
            if value < limits[key] if key.startswith("min") else value > limits[key]:
                return Drop(rule)
        return True

    assert step(pa.array(texts)) == list(map(verdict, texts))


@pytest.mark.parametrize("padding", [" ", " \xa0", " \t"])
def test_fineweb_takes_no_padding_for_tokens(padding):
    text = "".join(f"{padding * 40}Item{number}.\n" for number in range(9))
    assert fineweb(pa.array([text])) == [Drop("many_line_breaks")]


def test_fineweb_takes_the_length_of_a_short_line():
    assert fineweb(pa.array([PAGE]), short_line_length=90) == [Drop("short_lines")]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"final_punctuation": False},
        {"final_punctuation": False, "min_line_words": 0, "max_word_length": 12, "min_sentences": 8},
        {"min_line_words": 1, "min_sentences": 0},
    ],
)
def test_c4_gives_the_oracles_text(settings):
    texts = made_up(2000, PIECES * 3 + MARKUP * 2 + PHRASES)
    expected = [oracles.c4(text, **defaults(c4) | settings) for text in texts]
    assert c4(pa.array(texts), **settings) == [Drop(*own) if isinstance(own, list) else own for own in expected]
    assert {"lorem_ipsum", "curly_bracket"} <= {own[0] for own in expected if isinstance(own, list)}
    assert sum(isinstance(own, str) for own in expected) > 50


def test_c4_counts_no_sentence_at_an_abbreviation():
    text = 'Dr. J. Smith left the U.S. in Jan. 1990, e.g. by ship. "Why?" she asked.'
    assert c4(pa.array([text]), min_sentences=3) == [text]
    assert c4(pa.array([text]), min_sentences=4) == [Drop("few_sentences")]


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_good_page_is_kept_whatever_ends_its_lines(step, ending):
    assert step(pa.array([PAGE.replace("\n", ending)])) == [PAGE.replace("\n\n", "\n") if step is c4 else True]


@pytest.mark.parametrize(
    ("step", "reason"),
    [(gopher, "few_words"), (gopher_repetition, "empty"), (fineweb, "empty"), (c4, "few_sentences")],
)
def test_no_texts_and_empty_texts(step, reason):
    assert step(pa.array([], pa.string())) == []
    assert step(pa.array(["", ""])) == [Drop(reason)] * 2


@pytest.mark.parametrize("step", STEPS)
def test_a_verdict_depends_on_its_text_alone(step, monkeypatch):
    texts = [text for own in made_up(60) for text in (own, own, "", PAGE, "\r", "\n", "..")]
    alone = [step(pa.array([text]))[0] for text in texts]
    assert step(pa.array(texts, pa.large_string())) == alone
    monkeypatch.setattr(segmentation, "_SLICE_BYTES", 1000)
    assert step(pa.array(texts)[3:-3]) == alone[3:-3]


@pytest.mark.parametrize("piece", ["a", ".", "\n", " ", "[1", "a)", ").", "a b. ", "One equal line.\n", "a\n\n"])
def test_hostile_text_takes_linear_time(piece):
    text = pa.array(["a b c" + piece * (1_000_000 // len(piece)) + "z."])
    for step in STEPS:
        step(pa.array([PAGE]))
        started = time.process_time()
        step(text)
        assert time.process_time() - started < 2  # Quadratic work would take minutes.


@pytest.mark.parametrize("step", STEPS)
def test_the_docs_give_every_default(step):
    page = (Path(__file__).parents[2] / "docs/filters.md").read_text()
    section = page.split(f"\n## `{step.__name__}`")[1].split("\n## ")[0]
    assert {key: yaml.safe_load(value) for key, value in re.findall(r"`(\w+): (\S+)`", section)} == defaults(step)
