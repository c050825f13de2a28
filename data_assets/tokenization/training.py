"""Training a byte-level BPE tokenizer."""

import json
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import tokenizers
from tokenizers import decoders, models, pre_tokenizers, processors

from data_assets.config.tokenizers import Tokenizer
from data_assets.tokenization.merges import learn_merges
from data_assets.tokenization.words import PRE_TOKENIZER, count_words


def train_tokenizer(texts: Iterable[pa.Array], settings: Tokenizer, folder: Path) -> None:
    """Fill `folder` with what `AutoTokenizer.from_pretrained` loads."""
    specials, alphabet = list(settings.special_tokens), _byte_alphabet()
    most = settings.vocab_size - len(specials) - len(alphabet)
    merges = list(learn_merges(count_words(texts), alphabet, most, settings.min_frequency, set(specials)))
    tokens = [*specials, *sorted(alphabet), *map("".join, merges)]

    tokenizer = tokenizers.Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, merges))
    tokenizer.add_special_tokens(specials)
    tokenizer.pre_tokenizer = PRE_TOKENIZER
    tokenizer.decoder = decoders.ByteLevel()
    if bos := settings.roles.get("bos_token"):
        tokenizer.post_processor = processors.TemplateProcessing(
            single=[bos, "$A"], pair=[bos, "$A", "$B:1"], special_tokens=[(bos, tokenizer.token_to_id(bos))]
        )
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "clean_up_tokenization_spaces": False} | settings.roles
    (folder / "tokenizer_config.json").write_text(json.dumps(config, indent=2))


def _byte_alphabet() -> list[str]:
    """The character that spells each byte: its own in Latin-1 if that is visible, or else the next from U+0100."""
    characters = set(pre_tokenizers.ByteLevel.alphabet())
    stand_ins = map(chr, range(256, 512))
    return [chr(byte) if chr(byte) in characters else next(stand_ins) for byte in range(256)]
