"""Text to token ids: exactly those of `tokenizers`, by a faster way wherever that gives the same."""

import codecs
from array import array
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import fastokens
import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tokenizers
from numpy.typing import NDArray

from data_assets.slicing import row_ranges
from data_assets.store import tables
from data_assets.tokenization.pieces import Encoded, cut_blocks, encode_whole
from data_assets.tokenization.reference import load_reference

if TYPE_CHECKING:
    from data_assets.tokenization.spans import SpanEncoder

_SLICE_BYTES = 1 << 19  # Encoded at a time: little enough to stay in the processor's cache.
_LONG_BYTES = 8 << 20  # A longer document is encoded in pieces: whole, it takes over ten times its size.

# Where encoders are known to part ways. One difference on these and the fast encoder is not used.
_PROBES = (
    "",
    " ",
    "def f(x):\r\n\tif x:\n        return 'it''s  DON'T'   \n\n\n",
    *(f"a{gap}b{gap}{gap}c {gap}d{gap} e{gap}" for gap in " \t\r\n"),
    "1 12 123 1234567 3.14e-10 ٣٤٥ ½",
    "e\u0301 \u00e9 \ufb01 \u212b \u0130 ß ẞ ＡＢ",
    "中文字符 日本語のテキスト 한국어 ไทย Привет",
    "👩\u200d💻🇩🇪 \U0001fae8 \U00011f04 \U000e0001",
    "\x00\x1c\x7f\x85\xa0\u2028\u3000\ufeff\ufffd▁",
)


def text_slices(text: pa.Array) -> Iterator[pa.Array]:
    """A column in runs of whole documents, each a good amount to encode at once. An empty column is one run."""
    for start, stop in row_ranges(tables.ragged(text)[1], _SLICE_BYTES) if len(text) else [(0, 0)]:
        yield text[start:stop]


def _load_fastokens(reference: tokenizers.Tokenizer) -> fastokens.Tokenizer:
    spec = msgspec.json.decode(reference.to_str(), type=dict[str, msgspec.Raw])
    processor = msgspec.json.decode(spec["post_processor"])
    if processor and processor["type"] in ("RobertaProcessing", "BertProcessing"):
        # It knows neither, but knows the template that does the same.
        specials = [("cls", processor["cls"][1]), ("sep", processor["sep"][1])]
        template = tokenizers.processors.TemplateProcessing("cls $A sep", special_tokens=specials)
        spec["post_processor"] = msgspec.Raw(template.__getstate__())
    return fastokens.Tokenizer.from_json_str(msgspec.json.encode(spec).decode())


class Encoder:
    def __init__(self, folder: Path, *, fast: bool = True) -> None:
        """For a few documents, the `fast` encoder is not worth its loading time."""
        self.reference = load_reference(folder)
        probe = self.reference.encode("a")
        own = [index for index, sequence in enumerate(probe.sequence_ids) if sequence is not None] or [len(probe)]
        # The special tokens that it adds before and after every text.
        self.opening: list[int] = probe.ids[: own[0]]
        self.closing: list[int] = probe.ids[own[-1] + 1 :]
        self._spans: SpanEncoder | None = None
        self._fastokens: fastokens.Tokenizer | None = None
        if fast:
            self._try_fast()

    def _try_fast(self) -> None:
        added = [token.content for token in self.reference.get_added_tokens_decoder().values()]
        probes = [*_PROBES, *(f"{token}a {token} b{token}" for token in added[:100] + added[-100:])]
        expected = self.encode(probes)
        is_bpe = isinstance(model := self.reference.model, tokenizers.models.BPE)
        if not is_bpe or model.byte_fallback:
            from data_assets.tokenization import models, spans  # Byte-level BPE is spared Numba's start-up.

            with suppress(models.UnsupportedError):
                self._spans = spans.SpanEncoder(self.reference)
        if is_bpe and not self._spans:
            with suppress(ValueError):
                self._fastokens = _load_fastokens(self.reference)
        if not all(map(np.array_equal, self.encode(probes), expected)):
            self._spans = self._fastokens = None

    @property
    def method(self) -> str:
        return "spans" if self._spans else "fastokens" if self._fastokens else "tokenizers"

    def encode(self, texts: Sequence[str] | pa.Array) -> Encoded:
        if self._spans:
            column = texts if isinstance(texts, pa.Array) else pa.array(texts, pa.string())
            return _enclose(*self._spans.encode(column), self.opening, self.closing)
        texts = texts.to_pylist() if isinstance(texts, pa.Array) else list(texts)
        if not self._fastokens:
            return self._encode_by_reference(texts)
        try:
            ids, offsets = self._fastokens.encode_batch_flat(texts, add_special_tokens=True, split_special_tokens=True)
        except ValueError:  # It refuses some texts, such as one with a byte that has no token. Only those go slowly.
            if len(texts) == 1:
                return self._encode_by_reference(texts)
            first, second = self.encode(texts[: len(texts) // 2]), self.encode(texts[len(texts) // 2 :])
            return np.concatenate([first[0], second[0]]), np.concatenate([first[1], second[1]])
        return np.frombuffer(ids, "<u4"), np.diff(np.frombuffer(offsets, "<i8"))

    def encode_column(self, text: pa.Array) -> Iterator[Encoded]:
        """In runs of whole documents."""
        for texts in text_slices(text):
            if len(texts) and (last := texts[-1].as_buffer()).size > _LONG_BYTES:  # A long one always ends its run.
                yield self.encode(texts[:-1])
                yield self.encode(texts[-1:]) if self._one_word() else self._encode_long(memoryview(last))
            else:
                yield self.encode(texts)

    def stable_tokens(self, start: str, word_ids: list[int | None]) -> int:
        """How many of the reference's tokens for the start of a text are surely those of the whole text."""
        last = max(filter(None, word_ids), default=0)
        if not last and (spans := self._one_word()):
            # The cut may be inside an added token, which may take the white space before it.
            added = max((len(token.content) for token in self.reference.get_added_tokens_decoder().values()), default=1)
            return len(self.encode([spans.stable_prefix(start[:-added].rstrip())])[0]) - len(self.closing)
        return next((index for index, word in enumerate(word_ids) if word is not None and word >= last - 1), 0)

    def _one_word(self) -> "SpanEncoder | None":
        """The span encoder, if it can cut text in which `tokenizers` sees no end of a word."""
        return self._spans if self._spans and self._spans.one_word else None

    def _encode_long(self, text: memoryview) -> Encoded:
        blocks = (bytes(text[start : start + _SLICE_BYTES]) for start in range(0, len(text), _SLICE_BYTES))
        ids = array("I", self.opening)
        for piece in cut_blocks(self.reference, codecs.iterdecode(blocks, "utf-8")):
            own = self.encode([piece])[0]
            ids.frombytes(own[len(self.opening) : len(own) - len(self.closing)].astype(np.uint32).tobytes())
        ids.extend(self.closing)
        return np.frombuffer(ids, np.uint32), np.array([len(ids)], np.int64)

    def _encode_by_reference(self, texts: Sequence[str]) -> Encoded:
        return _enclose(*encode_whole(self.reference, texts), self.opening, self.closing)


def _enclose(
    values: NDArray[np.unsignedinteger], lengths: NDArray[np.int64], opening: Sequence[int], closing: Sequence[int]
) -> Encoded:
    """Rows of these lengths, each with `opening` before it and `closing` after."""
    if not opening and not closing:
        return values, lengths
    rows = tables.Rows(values, np.cumulative_sum(lengths, include_initial=True)).as_binary()
    before, after, nothing = (
        pa.scalar(np.array(ids, values.dtype).tobytes(), rows.type) for ids in (opening, closing, ())
    )
    lengths = lengths + len(opening) + len(closing)
    joined = pc.binary_join_element_wise(before, rows, after, nothing)  # Many times faster than `np.insert`.
    return tables.Rows.from_binary(joined, values.dtype).values, lengths


@lru_cache(maxsize=4)
def load_encoder(folder: Path) -> Encoder:
    """Once for each worker: a store's tokenizer folders never change."""
    return Encoder(folder)
