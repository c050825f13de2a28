import random

import numpy as np
import pyarrow as pa
import pytest
import tokenizers
from tokenizers import models, normalizers, pre_tokenizers, trainers

from data_assets.entropy.byte_shards import BYTE_SHARDS
from data_assets.tokenization import pieces, spans
from data_assets.tokenization.encoding import Encoder
from data_assets.tokenization.shard_encoding import encode_shard, sample_shard
from tests.support.text import code, prose

SIGNS = [
    *"aaAbİΣ1½.,'`_=    \n\n\t\r\x00\x04\x85\xa0\xa8\u200b\u3000\ufeff\u0301\u0338\u0600é䷀語中，。한ไ🙂▁",
    *["</s>", "<s>", "[SEP]", "<mask>", "<|im_end|>", "x" * 60, "'ll"],
]
METHODS = {
    "google-bert/bert-base-uncased": "spans",
    "google-t5/t5-small": "spans",
    "FacebookAI/roberta-base": "fastokens",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "fastokens",
}


def noise(count, longest=16):
    rng = random.Random(count)
    return ["".join(rng.choices(SIGNS, k=rng.randint(0, longest))) for _ in range(count)]


def encoded(encoder, texts):
    ids, lengths = encoder.encode(texts)
    return [row.tolist() for row in np.split(ids, np.cumsum(lengths))[:-1]]


def reference(encoder, texts):
    return [encoding.ids for encoding in encoder.reference.encode_batch(texts)]


@pytest.mark.parametrize("name", METHODS)
def test_the_fast_ways_give_the_ids_of_tokenizers_and_no_control_token(hub_encoder, name, monkeypatch):
    monkeypatch.setattr(spans, "_MOST_SPANS", 100)
    encoder = hub_encoder(name)
    assert encoder.method == METHODS[name]
    added = encoder.reference.get_added_tokens_decoder()
    controls = {number for number, token in added.items() if token.special and "unk" not in token.content.lower()}
    for texts in (noise(3000), code(5) + prose(5), [""], [], noise(20)):
        rows = encoded(encoder, texts)
        assert rows == reference(encoder, texts)
        assert all(sum(token in controls for token in ids) == len(encoder.opening + encoder.closing) for ids in rows)


@pytest.mark.parametrize("name", METHODS)
def test_a_long_text_goes_to_tokenizers_in_pieces_with_the_same_ids(hub_encoder, name, monkeypatch):
    monkeypatch.setattr(pieces, "_PIECE_CHARACTERS", 150)
    tokenizer, text = hub_encoder(name).reference, "".join(noise(1000) + code(5))
    found = list(pieces.encode_pieces(tokenizer, [text]))
    assert len(found) > len(text) / 400 and "".join(piece for _, piece, _ in found) == text
    ids = [token for _, _, encoding in found for token in encoding.ids]
    assert ids == tokenizer.encode(text, add_special_tokens=False).ids


@pytest.mark.parametrize(
    ("normalizer", "pre_tokenizer", "added"),
    [
        (None, None, []),
        (None, pre_tokenizers.Metaspace(split=False), []),
        (None, pre_tokenizers.Metaspace(), []),
        (normalizers.Replace("q z", "z"), pre_tokenizers.WhitespaceSplit(), []),
        (None, pre_tokenizers.WhitespaceSplit(), ["z q"]),
    ],
)
def test_a_tokenizer_that_sees_across_white_space_is_given_whole_texts(tmp_path, normalizer, pre_tokenizer, added):
    vocabulary = ["<unk>", "q", "z", "▁", " ", "\n", "q z", "q▁z", "q\nz"]
    tokenizer = tokenizers.Tokenizer(models.Unigram([(piece, -1.0) for piece in vocabulary], 0))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    tokenizer.add_tokens(added)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    encoder, texts = Encoder(tmp_path), ["q z q\nz", "q z " * 20_000]
    assert encoded(encoder, texts) == reference(encoder, texts)


@pytest.mark.parametrize("name", ["google-bert/bert-base-uncased", "FacebookAI/roberta-base"])
def test_a_chunk_with_no_documents_gives_an_empty_shard(hub_encoder, name):
    documents, encoder = pa.RecordBatch.from_pylist([], BYTE_SHARDS.schema), hub_encoder(name)
    shard, truncated = encode_shard(documents, encoder, 60_000, 8)
    assert (len(shard), truncated, len(sample_shard(shard, documents, encoder, 8))) == (0, 0, 0)


@pytest.mark.parametrize("kind", ["BPE", "WordPiece", "WordLevel", "Unigram"])
def test_a_control_token_that_a_pretrained_model_can_spell_does_not_come_from_text(tmp_path, kind):
    tokenizer = tokenizers.Tokenizer(getattr(models, kind)(**{} if kind == "Unigram" else {"unk_token": "<unk>"}))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(False) if kind == "BPE" else pre_tokenizers.WhitespaceSplit()
    options = {"special_tokens": ["<unk>", "END"], "show_progress": False}
    options |= {"unk_token": "<unk>"} if kind == "Unigram" else {}
    trainer = getattr(trainers, kind.replace("BPE", "Bpe") + "Trainer")(**options)
    tokenizer.train_from_iterator(["END", "ENDS here"] * 9, trainer)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    tokenizer.encode_special_tokens = True
    end = tokenizer.token_to_id("END")
    assert end in tokenizer.encode("END").ids
    (ids,) = encoded(Encoder(tmp_path), ["END"])
    assert ids and end not in ids
