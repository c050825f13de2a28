"""Training a byte-level BPE tokenizer."""

import json
from pathlib import Path

import pyarrow as pa
import tokenizers
from tokenizers import decoders, models, pre_tokenizers, processors, trainers

from data_assets.config.tokenizers import Tokenizer


def train_tokenizer(texts: pa.ChunkedArray, settings: Tokenizer, folder: Path) -> None:
    """Fill `folder` with what `AutoTokenizer.from_pretrained` loads."""
    tokenizer = tokenizers.Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=settings.vocab_size,
        min_frequency=settings.min_frequency,
        special_tokens=list(settings.special_tokens),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator((chunk.to_pylist() for chunk in texts.chunks), trainer)
    if bos := settings.roles.get("bos_token"):
        tokenizer.post_processor = processors.TemplateProcessing(
            single=[bos, "$A"], pair=[bos, "$A", "$B:1"], special_tokens=[(bos, tokenizer.token_to_id(bos))]
        )
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "clean_up_tokenization_spaces": False} | settings.roles
    (folder / "tokenizer_config.json").write_text(json.dumps(config, indent=2))
