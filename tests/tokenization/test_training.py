import json
import random
from collections import Counter

import pyarrow as pa
import pytest
import tokenizers
from tokenizers import models, pre_tokenizers, trainers

from data_assets.config.tokenizers import Tokenizer
from data_assets.tokenization.encoding import Encoder
from data_assets.tokenization.merges import MAX_TOKEN_BYTES, learn_merges
from data_assets.tokenization.training import count_words, train_tokenizer
from tests.support.text import code, prose

SIGNS = [*"aaabstmdrevlS1٣½!_'''   \n\t\r\x00\x1c\x85\xa0\u3000\u0301é語🙂\U00011f04\U0001e5d0\U000323b0", "ll", "'re"]


def noise(count, seed):
    rng = random.Random(seed)
    return ["".join(rng.choices(SIGNS, k=rng.randint(0, 12))) for _ in range(count)]


def trained(folder, texts, **settings):
    column = pa.array(texts, pa.string())
    train_tokenizer([column[:7], column[7:7], column[7:]], Tokenizer(**settings), folder)
    return json.loads((folder / "tokenizer.json").read_bytes())


def test_words_are_those_of_the_pre_tokenizer():
    texts, split = noise(20_000, 0), pre_tokenizers.ByteLevel(add_prefix_space=False).pre_tokenize_str
    expected = Counter(text[slice(*span)].encode() for text in texts for _, span in split(text))
    counted = count_words([pa.array(["cut", *texts])[1:]])
    assert dict(zip(*counted.to_pydict().values(), strict=True)) == expected


@pytest.mark.parametrize("min_frequency", [1, 2, 7])
@pytest.mark.parametrize(
    "texts",
    [code(100) + prose(100), noise(3000, 1), ["a" * n + "ab" * (n % 9) for n in range(99)], ["", "x"], []],
    ids=["text", "noise", "runs", "no pairs", "nothing"],
)
def test_the_vocabulary_and_merges_are_those_of_tokenizers(tmp_path, texts, min_frequency):
    oracle = tokenizers.Tokenizer(models.BPE())
    oracle.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    settings = {"vocab_size": 2000, "min_frequency": min_frequency, "special_tokens": ["<s>", "</s>"]}
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    oracle.train_from_iterator(texts, trainers.BpeTrainer(**settings, initial_alphabet=alphabet, show_progress=False))
    ours, expected = trained(tmp_path, texts, **settings), json.loads(oracle.to_str())
    assert (ours["model"], ours["added_tokens"]) == (expected["model"], expected["added_tokens"])


def test_counts_beyond_32_bits_keep_their_rank():
    words = pa.table({"word": pa.array([b"ab", b"cd", b"ef"], pa.large_binary()), "count": [9, 2**31 + 1, 2**32 + 2]})
    merges = learn_merges(words, [chr(byte) for byte in range(256)], 10, 2, ())
    assert list(merges) == [("e", "f"), ("c", "d"), ("a", "b")]


def test_a_special_token_that_is_also_a_common_word_never_comes_from_text(tmp_path):
    specials = ["</s>", "END", "Ġthe", "==", "語語", "a b", "$A", "x:1"]
    texts = [*prose(50), *(f"{token}\n" for token in specials * 50)]
    trained(tmp_path, texts, vocab_size=330, special_tokens=specials)
    encoder = Encoder(tmp_path)
    ids = encoder.encode(texts)[0]
    assert encoder.reference.get_vocab_size() == 330
    assert [encoder.reference.token_to_id(token) for token in specials] == list(range(len(specials)))
    assert ids.min() >= len(specials) and encoder.reference.decode(ids.tolist()) == "".join(texts)


@pytest.mark.parametrize("bos", ["$A", "x:1"])
def test_an_opening_token_that_a_template_would_misread_is_refused(bos):
    with pytest.raises(ValueError, match="bos_token cannot"):
        Tokenizer(special_tokens=["</s>", bos], bos_token=bos)


def test_a_huge_run_of_one_character_gives_no_huge_token(tmp_path):
    assert max(map(len, trained(tmp_path, ["x" * 1_000_000])["model"]["vocab"])) == MAX_TOKEN_BYTES
