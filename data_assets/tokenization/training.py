"""Training a byte-level BPE tokenizer."""

import json
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import tokenizers
from tokenizers import decoders, models, processors

from data_assets.config.tokenizers import Tokenizer
from data_assets.store import tables
from data_assets.tokenization.alphabet import Alphabet, padded
from data_assets.tokenization.encoding import text_slices
from data_assets.tokenization.merges import learn_merges
from data_assets.tokenization.pipelines import GPT2_SPLITTER, byte_characters, gpt2_alphabet


def train_tokenizer(texts: Iterable[pa.Array], settings: Tokenizer, folder: Path) -> None:
    """Fill `folder` with what `AutoTokenizer.from_pretrained` loads."""
    specials, alphabet = list(settings.special_tokens), byte_characters()
    most = settings.vocab_size - len(specials) - len(alphabet)
    merges = list(learn_merges(count_words(texts), alphabet, most, settings.min_frequency, set(specials)))
    tokens = [*specials, *sorted(alphabet), *map("".join, merges)]

    tokenizer = tokenizers.Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, merges))
    tokenizer.add_special_tokens(specials)
    tokenizer.pre_tokenizer = GPT2_SPLITTER
    tokenizer.decoder = decoders.ByteLevel()
    if bos := settings.roles.get("bos_token"):
        tokenizer.post_processor = processors.TemplateProcessing(
            single=[bos, "$A"], pair=[bos, "$A", "$B:1"], special_tokens=[(bos, tokenizer.token_to_id(bos))]
        )
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "clean_up_tokenization_spaces": False} | settings.roles
    (folder / "tokenizer_config.json").write_text(json.dumps(config, indent=2))


def count_words(columns: Iterable[pa.Array]) -> pa.Table:
    """Each distinct `word` and its `count`. Only one column of text is held at a time."""
    alphabet, counted = gpt2_alphabet(), [_count(pa.array([], pa.binary()))]
    with ThreadPoolExecutor(pa.cpu_count()) as threads:
        for column in columns:
            counted += threads.map(_count, (_split_words(alphabet, texts) for texts in text_slices(column)))
            if sum(map(len, counted)) > 4 * len(counted[0]) + 1_000_000:
                counted = [_add_up(counted)]
    return _add_up(counted)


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
