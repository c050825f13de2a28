"""Text to token ids: exactly those of `tokenizers`, from `fastokens` wherever it gives the same."""

import json
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from pathlib import Path

import fastokens
import numpy as np
import tokenizers
from numpy.typing import NDArray

Encoded = tuple[NDArray[np.uint32], NDArray[np.int64]]  # All ids, and how many belong to each text.

# Where encoders are known to part ways. One difference on these and the fast encoder is not used.
_PROBES = (
    "",
    " ",
    "def f(x):\r\n\tif x:\n        return 'it''s  DON'T'   \n\n\n",
    "1 12 123 1234567 3.14e-10 ٣٤٥ ½",
    "e\u0301 \u00e9 \ufb01 \u212b \u0130 ß ẞ ＡＢ",
    "中文字符 日本語のテキスト 한국어 ไทย Привет",
    "👩\u200d💻🇩🇪 \U0001fae8 \U00011f04 \U000e0001",
    "\x00\x1c\x7f\x85\xa0\u2028\u3000\ufeff\ufffd▁",
)


def load_reference(folder: Path) -> tokenizers.Tokenizer:
    """The tokenizer, set so that no text becomes a control token."""
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    if isinstance(tokenizer.model, tokenizers.models.Unigram):
        # Unigram also lists its control tokens as pieces, which would still match. Give them names that no text has.
        spec = json.loads(tokenizer.to_str())
        for token in spec["added_tokens"]:
            if token["special"] and token["id"] < len(spec["model"]["vocab"]):
                token["content"] = spec["model"]["vocab"][token["id"]][0] = f"\uffff {token['content']} \uffff"
        tokenizer = tokenizers.Tokenizer.from_str(json.dumps(spec))
    tokenizer.encode_special_tokens = True
    return tokenizer


class Encoder:
    def __init__(self, folder: Path) -> None:
        self.reference = load_reference(folder)
        self._fast = None
        if isinstance(self.reference.model, tokenizers.models.BPE):
            self._try_fast(folder)

    def _try_fast(self, folder: Path) -> None:
        added = [token.content for token in self.reference.get_added_tokens_decoder().values()]
        probes = [*_PROBES, *(f"{token}a {token} b{token}" for token in added[:100] + added[-100:])]
        expected = np.concatenate(self.encode(probes))
        try:
            self._fast = fastokens.Tokenizer.from_file(str(folder / "tokenizer.json"))
        except ValueError:
            return
        if not np.array_equal(np.concatenate(self.encode(probes)), expected):
            self._fast = None

    @property
    def library(self) -> str:
        return "fastokens" if self._fast else "tokenizers"

    def encode(self, texts: Sequence[str]) -> Encoded:
        if self._fast:
            ids, offsets = self._fast.encode_batch_flat(list(texts), add_special_tokens=True, split_special_tokens=True)
            return np.frombuffer(ids, "<u4"), np.diff(np.frombuffer(offsets, "<i8"))
        rows = [encoding.ids for encoding in self.reference.encode_batch_fast(texts)]
        return np.fromiter(chain.from_iterable(rows), np.uint32), np.fromiter(map(len, rows), np.int64)


@lru_cache(maxsize=4)
def load_encoder(folder: Path) -> Encoder:
    """Once for each worker: a store's tokenizer folders never change."""
    return Encoder(folder)
