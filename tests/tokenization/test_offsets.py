from itertools import accumulate, pairwise

import pyarrow as pa
import pytest
from transformers.convert_slow_tokenizer import bytes_to_unicode

from data_assets.tokenization import pieces
from data_assets.tokenization.offsets import token_starts
from tests.support.text import code, prose

TEXTS = ["", " ", "naïve 日本語 🙂!", "a </s> b <|endoftext|>", *code(3), "".join(prose(20))]


def rows(encoder, texts):
    starts, offsets = token_starts(encoder, pa.array(["sliced off", *texts])[1:])
    return [starts[start:stop].tolist() for start, stop in pairwise(offsets)]


def test_byte_level_tokens_tile_their_document(hub_encoder):
    encoder = hub_encoder("FacebookAI/roberta-base")
    byte_of = {character: byte for byte, character in bytes_to_unicode().items()}
    for text, starts in zip(TEXTS, rows(encoder, TEXTS), strict=True):
        tokens = [bytes(map(byte_of.get, token)) for token in encoder.reference.encode(text).tokens[1:-1]]
        assert b"".join(tokens) == text.encode()
        assert starts == [0, *accumulate(map(len, tokens), initial=0)]


@pytest.mark.parametrize("name", ["google-bert/bert-base-uncased", "google-t5/t5-small"])
def test_other_tokens_begin_where_tokenizers_says(hub_encoder, name, monkeypatch):
    monkeypatch.setattr(pieces, "_PIECE_CHARACTERS", 200)
    encoder = hub_encoder(name)
    for text, starts in zip(TEXTS, rows(encoder, TEXTS), strict=True):
        offsets = encoder.reference.encode(text).offsets[:-1]
        assert starts == [*(len(text[:start].encode()) for start, _ in offsets), len(text.encode())]


def test_a_byte_that_the_tokenizer_drops_does_not_shift_later_words(hub_encoder):
    encoder = hub_encoder("HuggingFaceTB/SmolLM2-135M-Instruct")
    assert rows(encoder, ["one two", "one\x04 two three", "one"]) == [[0, 3], [0, 4, 8], [0]]


@pytest.mark.parametrize("name", ["FacebookAI/roberta-base", "google-bert/bert-base-uncased"])
def test_no_documents_give_no_offsets(hub_encoder, name):
    assert rows(hub_encoder(name), []) == []
