"""Training a byte-level BPE tokenizer."""

import json
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import tokenizers
from tokenizers import decoders, models, pre_tokenizers, processors

from data_assets.config.tokenizers import Tokenizer
from data_assets.store import tables
from data_assets.tokenization.alphabet import CLASSES, CONTRACTION, CUT, CUT_BEFORE, Alphabet, Character, padded
from data_assets.tokenization.encoding import text_slices
from data_assets.tokenization.merges import learn_merges

_PRE_TOKENIZER = pre_tokenizers.ByteLevel(add_prefix_space=False)
_WHITE, _EXAMPLES = 0, {1: "a", 2: "1", 3: "!"}  # The classes of characters in its pattern, and one of each other.


def train_tokenizer(texts: Iterable[pa.Array], settings: Tokenizer, folder: Path) -> None:
    """Fill `folder` with what `AutoTokenizer.from_pretrained` loads."""
    specials, alphabet = list(settings.special_tokens), _byte_characters()
    most = settings.vocab_size - len(specials) - len(alphabet)
    merges = list(learn_merges(count_words(texts), alphabet, most, settings.min_frequency, set(specials)))
    tokens = [*specials, *sorted(alphabet), *map("".join, merges)]

    tokenizer = tokenizers.Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, merges))
    tokenizer.add_special_tokens(specials)
    tokenizer.pre_tokenizer = _PRE_TOKENIZER
    tokenizer.decoder = decoders.ByteLevel()
    if bos := settings.roles.get("bos_token"):
        tokenizer.post_processor = processors.TemplateProcessing(
            single=[bos, "$A"], pair=[bos, "$A", "$B:1"], special_tokens=[(bos, tokenizer.token_to_id(bos))]
        )
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "clean_up_tokenization_spaces": False} | settings.roles
    (folder / "tokenizer_config.json").write_text(json.dumps(config, indent=2))


def _byte_characters() -> list[str]:
    """The character that spells each byte: its own in Latin-1 if that is visible, or else the next from U+0100."""
    characters = set(pre_tokenizers.ByteLevel.alphabet())
    stand_ins = map(chr, range(256, 512))
    return [chr(byte) if chr(byte) in characters else next(stand_ins) for byte in range(256)]


def count_words(columns: Iterable[pa.Array]) -> pa.Table:
    """Each distinct `word` and its `count`. Only one column of text is held at a time."""
    alphabet, counted = _gpt2_alphabet(), [_count(pa.array([], pa.binary()))]
    with ThreadPoolExecutor(pa.cpu_count()) as threads:
        for column in columns:
            counted += threads.map(_count, (_split_words(alphabet, texts) for texts in text_slices(column)))
            if sum(map(len, counted)) > 4 * len(counted[0]) + 1_000_000:
                counted = [_add_up(counted)]
    return _add_up(counted)


def _gpt2_alphabet() -> Alphabet:
    """Its spans are the words of GPT-2's pattern.

    A word is a contraction such as `'ll`, a run of letters, digits or other signs with the one space before it, or a
    run of white space, which gives up its last character to what follows.
    """

    def describe(character: str) -> Character:
        """`tokenizers` is asked, because its Unicode tables are not Python's."""
        words = {kind: _PRE_TOKENIZER.pre_tokenize_str(text + character) for kind, text in _EXAMPLES.items()}
        return Character(next((kind for kind in words if len(words[kind]) == 1), _WHITE))

    cuts = CUT * (1 - np.eye(CLASSES, dtype=np.uint8))
    cuts[_WHITE, list(_EXAMPLES)] |= CUT_BEFORE
    alphabet = Alphabet(describe, cuts)
    alphabet.cuts[ord(" ")] &= CUT_BEFORE
    alphabet.cuts[ord("'"), list(b"stmdrvl")] |= CONTRACTION
    return alphabet


def _split_words(alphabet: Alphabet, text: pa.Array) -> pa.Array:
    """All documents' words, in order, over the same bytes."""
    data, edges = tables.ragged(text)
    data = data[edges[0] : edges[-1]]
    bounds, _ = alphabet.split(padded(data), (edges - edges[0]).astype(np.int32))
    return pa.Array.from_buffers(pa.binary(), len(bounds) - 1, [None, pa.py_buffer(bounds), pa.py_buffer(data)])


def _count(words: pa.Array) -> pa.Table:
    distinct, counts = words.value_counts().flatten()
    return pa.table({"word": distinct.cast(pa.large_binary()), "count": counts})


def _add_up(counted: list[pa.Table]) -> pa.Table:
    total = pa.concat_tables(counted).group_by("word", use_threads=False).aggregate([("count", "sum")])
    return pa.table({"word": total["word"], "count": total["count_sum"]})
