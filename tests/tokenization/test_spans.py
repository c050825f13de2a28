"""The span encoder itself, with no probes or fallback around it, against `tokenizers`."""

import json
import random
import sys
from functools import cache
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
import tokenizers
from tokenizers import models, normalizers, pre_tokenizers, trainers

from data_assets.tokenization import spans
from data_assets.tokenization.encoding import Encoder
from data_assets.tokenization.models import UnsupportedError
from data_assets.tokenization.shard_encoding import encode_shard, sample_shard
from data_assets.tokenization.spans import SpanEncoder
from tests.support.text import code, prose

CHARACTERS = [
    *"aaabeesstvlrAİΣς1½.,''`_=<     \n\n\t\r\x00\x04\x0b\x1c\x7f\x85\xa0\xa8ª\u200b\u200d\u2028\u3000\ufeff\ufffd▁",
    *"\u0301\u0323\u0338\u0345\u0600\u064e\u094d\u093e\u0e33\u302e\u1100\u1161\u11a8\uff9e\U0001d165\U0001f3fb",
    *"éкبक䷀語本中，。＇ｶ가한ไﬁﷺ🙂",
]
PIECES = [*CHARACTERS, "\r\n", "'ll", "'re", "``", " " * 9, "x" * 60, "</s>", "<unk>", "[UNK]", "<0x0A>", "##", "the"]
LONG = ["x" * 5000, " " * 3000, "ab" * 2000 + " a", "日本語" * 700, "a" * 100, "a" * 101, "e" + "\u0301" * 300]
CODES = [*range(0xD800), *range(0xE000, sys.maxunicode + 1)]


def noise(count, seed=0):
    """A third of the texts have a character from any plane."""
    rng = random.Random(seed)

    def text():
        pieces = rng.choices(PIECES, k=rng.randint(0, 14))
        if rng.random() < 1 / 3:
            pieces.insert(rng.randint(0, len(pieces)), chr(rng.choice(CODES[: rng.choice([0x3400, 0x20000, None])])))
        return "".join(pieces)

    return [text() for _ in range(count)]


TEXTS = [*noise(1000), *code(2), *prose(2), *LONG]


def assert_same_ids(tokenizer, texts, encoder=None):
    tokenizer.encode_special_tokens = True
    ids, lengths = (encoder or SpanEncoder(tokenizer)).encode(pa.array(["cut off", *texts])[1:])
    ours = [ids[start:stop].tolist() for start, stop in pairwise(np.cumulative_sum(lengths, include_initial=True))]
    theirs = [encoding.ids for encoding in tokenizer.encode_batch_fast(texts, add_special_tokens=False)]
    assert [ascii(text) for text, *rows in zip(texts, ours, theirs, strict=True) if rows[0] != rows[1]][:5] == []


@cache
def trained(kind):
    """A small model, as JSON. BPE's is trained on whole texts, so that some of its tokens cover several words."""
    texts, options = [*noise(300, 1), *code(9), *prose(9)], {"vocab_size": 700, "show_progress": False}
    tokenizer = tokenizers.Tokenizer(getattr(models, kind)(**{} if kind == "Unigram" else {"unk_token": "<unk>"}))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(split=kind != "BPE")
    if kind in ("WordPiece", "WordLevel"):
        tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    options |= {"special_tokens": ["<unk>", "</s>"]} | ({"unk_token": "<unk>"} if kind == "Unigram" else {})
    texts = [text.replace("<0x0A>", "") for text in texts]
    tokenizer.train_from_iterator(texts, getattr(trainers, kind.replace("BPE", "Bpe") + "Trainer")(**options))
    return tokenizer.to_str()


def assembled(kind, normalizer=(), pre_tokenizer=(), **settings):
    spec = json.loads(trained(kind))
    spec["model"] |= settings
    if settings.get("byte_fallback"):
        vocabulary, fallbacks = spec["model"]["vocab"], [f"<0x{byte:02X}>" for byte in range(256)]
        if kind == "BPE":
            vocabulary |= {token: len(vocabulary) + byte for byte, token in enumerate(fallbacks)}
        else:
            vocabulary += [[token, -30.0] for token in fallbacks]
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(spec))
    tokenizer.normalizer = normalizers.Sequence(list(normalizer))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(list(pre_tokenizer))
    return tokenizer


MARK, METASPACE, WHITESPACE = normalizers.Replace(" ", "▁"), pre_tokenizers.Metaspace, pre_tokenizers.WhitespaceSplit()
SENTENCEPIECE = {
    "legacy": ([normalizers.Prepend("▁"), MARK], []),
    "no prefix": ([MARK], []),
    **{scheme: ([], [METASPACE(prepend_scheme=scheme, split=False)]) for scheme in ("first", "always", "never")},
}


@pytest.mark.parametrize("form", SENTENCEPIECE)
def test_sentencepiece_bpe(form):
    tokenizer = assembled("BPE", *SENTENCEPIECE[form], byte_fallback=True, fuse_unk=True)
    assert any("▁" in token.lstrip("▁") for token in tokenizer.get_vocab())
    assert_same_ids(tokenizer, TEXTS)


@pytest.mark.parametrize("form", ["legacy", "first"])
def test_sentencepiece_bpe_with_added_tokens_that_are_not_special(form):
    tokenizer = assembled("BPE", *SENTENCEPIECE[form], byte_fallback=True)
    tokenizer.add_tokens(["▁the", "e a", "[UNK]", tokenizers.AddedToken("##", lstrip=True, normalized=False)])
    assert_same_ids(tokenizer, ["the", *TEXTS, "e▁a"])


def test_thousands_of_added_tokens_are_not_searched_for_by_pattern(tmp_path):
    tokenizer = assembled("BPE", *SENTENCEPIECE["first"], byte_fallback=True)
    tokenizer.add_tokens(added := [chr(0x4E00 + number) + "語本" for number in range(2000)])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    encoder = Encoder(tmp_path)
    assert encoder.method != "spans"
    assert_same_ids(tokenizer, [f"a{added[7]} b", *prose(2)], encoder)


def test_the_sample_of_a_shard_has_ids_to_compare_where_a_text_is_one_word(tmp_path):
    tokenizer = assembled("BPE", *SENTENCEPIECE["legacy"], byte_fallback=True)
    tokenizer.add_tokens([tokenizers.AddedToken(added := "[a, long, added, token]", lstrip=True, normalized=False)])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    encoder, text = Encoder(tmp_path), "".join(prose(20))
    for size in range(971, 1000, 3):  # The sample ends after 1,000 characters.
        row = {"id": "a", "row": 0, "split": "train", "text": text[:size] + "\n" * 9 + added + text}
        documents = pa.RecordBatch.from_pylist([row])
        (sample,) = sample_shard(encode_shard(documents, encoder, 1000, None)[0], documents, encoder, None)
        assert sample["stored_ids"].tolist() == sample["reference_ids"]
        assert len(sample["stored_ids"]) > 100


def word_forms(precompiled):
    runs, quotes = tokenizers.Regex(" {2,}"), [normalizers.Replace(pair, '"') for pair in ("``", "''")]
    bert, marked, albert = [pre_tokenizers.BertPreTokenizer()], [WHITESPACE, METASPACE()], [normalizers.NFKD()]
    albert += [normalizers.StripAccents(), normalizers.Lowercase(), precompiled, normalizers.Replace(runs, " ")]
    return {
        "uncased": ("WordPiece", [normalizers.BertNormalizer()], bert),
        "cased": ("WordPiece", [normalizers.BertNormalizer(False, False, lowercase=False)], bert),
        "composed signs": ("WordPiece", [normalizers.NFC(), normalizers.Strip()], bert),
        "decomposed": ("WordPiece", [normalizers.NFD()], [WHITESPACE]),
        "classes": ("WordPiece", [normalizers.Lowercase()], [pre_tokenizers.Whitespace()]),
        "whole words": ("WordLevel", [], [WHITESPACE]),
        "t5": ("Unigram", [precompiled], marked),
        "albert": ("Unigram", [*quotes, *albert], marked),
        "bare": ("Unigram", [], [METASPACE()]),
        "nmt": ("Unigram", [normalizers.Nmt(), normalizers.NFKC(), normalizers.Replace(runs, " ")], [METASPACE()]),
        "stripped": (
            "Unigram",
            [precompiled, normalizers.Strip(left=False), normalizers.Replace(runs, "▁")],
            [METASPACE(prepend_scheme="first")],
        ),
        "no prefix": ("Unigram", [precompiled], [METASPACE(prepend_scheme="never")]),
    }


@pytest.mark.parametrize("form", word_forms(None))
def test_wordpiece_and_unigram(hub_encoder, form):
    precompiled = hub_encoder("google-t5/t5-small").reference.normalizer
    assert_same_ids(assembled(*word_forms(precompiled)[form]), TEXTS)


def test_unigram_with_byte_fallback():
    assert_same_ids(assembled("Unigram", [], [WHITESPACE, METASPACE()], byte_fallback=True), TEXTS)


@pytest.mark.parametrize(
    ("kind", "normalizer", "pre_tokenizer", "settings"),
    [
        ("BPE", [MARK], [], {}),
        ("BPE", [MARK], [], {"byte_fallback": True, "ignore_merges": True}),
        ("BPE", [MARK], [], {"byte_fallback": True, "dropout": 0.1}),
        ("BPE", [normalizers.NFC(), MARK], [], {"byte_fallback": True}),
        ("BPE", [], [pre_tokenizers.ByteLevel()], {}),
        ("Unigram", [], [], {}),
        ("Unigram", [], [METASPACE(split=False)], {}),
        ("Unigram", [], [WHITESPACE, METASPACE(prepend_scheme="first")], {}),
        ("Unigram", [normalizers.Strip()], [METASPACE()], {}),
        ("WordPiece", [normalizers.Replace("q z", "z")], [WHITESPACE], {}),
    ],
)
def test_other_forms_are_refused(kind, normalizer, pre_tokenizer, settings):
    with pytest.raises(UnsupportedError):
        SpanEncoder(assembled(kind, normalizer, pre_tokenizer, **settings))


@pytest.mark.parametrize("limit", ["_MOST_SPANS", "_MOST_BYTES", "_MOST_IDS"])
def test_the_cache_may_fill_inside_a_document(monkeypatch, limit):
    monkeypatch.setattr(spans, limit, 1000)
    monkeypatch.setattr(spans, "_BLOCK_SPANS", 97)
    assert_same_ids(assembled("Unigram", [], [METASPACE()]), ["", "", *TEXTS, "", ""])


def test_a_text_may_have_more_ids_than_bytes_and_ids_may_need_four_bytes():
    vocabulary = {"<unk>": 0} | {p + c: 70_000 + ord(c) * 2 + bool(p) for c in "صلىاهعيوسم" for p in ("", "##")}
    tokenizer = tokenizers.Tokenizer(models.WordPiece(vocabulary, unk_token="<unk>"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.NFKC(), WHITESPACE
    assert_same_ids(tokenizer, ["ﷺ " * 500, "ﷺ"])


def test_an_interrupted_call_leaves_no_span_without_ids(monkeypatch):
    encoder = SpanEncoder(tokenizer := assembled("WordPiece", [], [WHITESPACE]))
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(encoder, "_learn", None)
        encoder.encode(pa.array(TEXTS))
    assert_same_ids(tokenizer, TEXTS, encoder)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["google-bert/bert-base-uncased", "FacebookAI/xlm-roberta-base"])
def test_every_character_of_the_planes_in_use_beside_others(hub_encoder, name):
    codes = [*range(0x4E80), *range(0x9F00, 0xD800), *range(0xE000, 0x20000), *range(0xE0000, 0xE0200), *CODES[::251]]
    assert_same_ids(hub_encoder(name).reference, [f"e{c}ª{c} {c}{c}\u0301 ={c}" for c in map(chr, codes)])
